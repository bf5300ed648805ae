"""What a call would do, such as the files that it deletes, shows or sends. Start with `of_call.py`."""
