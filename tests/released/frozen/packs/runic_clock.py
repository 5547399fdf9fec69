import time

from plugins_sdk import hookimpl


def wait(seconds: float) -> str:
    """Wait for a while."""
    time.sleep(seconds)
    return "done"


@hookimpl
def runic_tools():
    return [wait]
