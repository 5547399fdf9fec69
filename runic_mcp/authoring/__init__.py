"""Tools for authors. These run the package that the user names, whether or not it is enabled."""
