"""What the SDK asks of a stream of messages, besides `receive` and `send`."""

from typing import Generic, Self, TypeVar

import anyio

T = TypeVar("T")


class MessageStream(Generic[T]):
    """One object is both of the SDK's streams. The SDK closes each apart, so closing leaves the descriptors open."""

    async def receive(self) -> T:
        raise NotImplementedError

    async def __anext__(self) -> T:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return

    async def aclose(self) -> None:
        return
