"""The shape of the config file, as pydantic models. Start with `config_file.py`."""
