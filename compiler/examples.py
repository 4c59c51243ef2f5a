from .options.examples import read_example as read_example
