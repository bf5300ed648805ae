"""The steps from one database format to the next. A released step is never edited.

A step is a `.sql` file. A `.py` file with the same number runs after it, for what SQL cannot work out.
"""
