"""The formats that an outside hook may speak. Each module has `request` and `decision`."""
