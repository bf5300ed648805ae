"""The background process that answers agents' hooks, and serves their `hooks` servers' sessions through `relay`.

Neither has to load the whole program then. `client`, `address` and `messages` run in every hook. They use `os.path`
and the C modules behind `socket` and `hashlib`, because importing the usual ones would double a hook's time.
"""
