"""Lists the packages, which pyproject.toml cannot find when the root is itself one."""

from setuptools import find_packages, setup

if __name__ == "__main__":  # As a file of the root, this is also the module ongrain.setup.
    # An editable install maps the whole checkout, and so has the benchmarks all the same.
    found = find_packages(exclude=["benchmarks", "benchmarks.*"])
    setup(packages=["ongrain", *(f"ongrain.{name}" for name in found)])
