"""Holds `max_seconds` over a stream: of a graph's chunks, or of a model's events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from concurrent import futures
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from typing import Any

from loudly.recorder.daemon_pool import DaemonPool
from loudly.recorder.tool_loop import ToolLoop

# A run starts at its first call, when its model is known. With `max_seconds` it waits no longer than this.
_SECONDS_TO_START = 0.25
# For a cancelled stream to clean up, as a graph finishes its writes to the checkpoint.
_SECONDS_TO_UNWIND = 1
_END = object()


def until_deadline(loop: ToolLoop, stream: Any) -> Iterator[Any]:
    """The stream runs on another thread, so that it can be left behind where it hangs."""
    pool = DaemonPool()
    try:
        while True:
            future = pool.submit(lambda: next(stream, _END))
            if loop.has_started or not futures.wait([future], _SECONDS_TO_START).done:
                loop.live.run.time_limit.result_of(future)
            if (item := future.result()) is _END:
                return
            yield item
    except GeneratorExit:
        stream.close()
        raise
    finally:
        pool.close()


async def until_deadline_async(loop: ToolLoop, stream: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    """One task reads the whole stream, since a span or a timeout must end in the task in which it began."""
    items = asyncio.Queue[Any]()

    async def read() -> None:
        async with closing_async(stream):
            async for item in stream:
                items.put_nowait(item)
                await items.join()

    async def next_item() -> Any:
        if not loop.has_started:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_START):
                    return await items.get()
        return await loop.live.run.time_limit.wait_async(items.get)

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: items.put_nowait(_END))
    patience: float | None = _SECONDS_TO_UNWIND
    try:
        while (item := await next_item()) is not _END:
            yield item
            items.task_done()
        await reader
    except GeneratorExit:
        patience = None
        raise
    finally:
        if reader.cancel():
            await asyncio.wait([reader], timeout=patience)


def closing_async(stream: Any) -> AbstractAsyncContextManager[Any]:
    """A user's model may give an iterator that cannot be closed."""
    return aclosing(stream) if hasattr(stream, "aclose") else nullcontext(stream)
