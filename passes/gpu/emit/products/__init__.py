"""The code of a product on tensor cores: its pipeline, its copies and its instructions."""
