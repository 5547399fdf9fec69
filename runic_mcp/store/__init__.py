"""The files in the home. `consent.py` is the only module that decides or changes what the user has allowed."""
