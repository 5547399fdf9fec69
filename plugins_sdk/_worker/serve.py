"""Loads one pack and serves its calls, several at once, until the host closes the channel."""

import faulthandler
import gc
import threading

from plugins_sdk._channel import Frame, decode_request
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, reply_to, reply_with
from plugins_sdk._worker.dispatcher import Dispatcher
from plugins_sdk._worker.link import Link
from plugins_sdk._worker.loading import explain_failure, load_pack, main_thread_place


def serve(link: Link) -> None:
    faulthandler.enable()
    request = next(iter(link.plain_lane), None)
    if request and (pack := _load(request, link)):
        Dispatcher(pack, link).run()


def _load(frame: Frame, link: Link) -> Pack | None:
    request = decode_request(frame)

    def fail(reason: str) -> None:
        kind, text = reply_to(Fault(reason))
        link.send(kind, frame.request_id, text)

    limit = request["timeoutSeconds"]
    timer = threading.Timer(
        limit, lambda: fail(f"TimeoutError: still loading at the limit of {limit:g} s{main_thread_place()}")
    )
    timer.daemon = True
    timer.start()
    gc.freeze()
    gc.enable()
    try:
        pack = load_pack(request)
        kind, payload = reply_with(pack.describe() if request["describe"] else pack.async_names)
    except BaseException as error:
        fail(explain_failure(error))
        return None
    finally:
        timer.cancel()
    link.send(kind, frame.request_id, payload)
    return pack
