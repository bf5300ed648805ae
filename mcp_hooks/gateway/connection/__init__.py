"""One connection to an upstream server, which is a child process or a URL. Start with `link.py`."""
