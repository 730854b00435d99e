"""Conversations as runs, for every format that holds messages. `reading` is the way in for a file of chats.

A step is a reply. The answer is a last reply that waits for no tool, or the argument of its call to
`final_answer` or `final_result`. A reply that was cut off, refused or paused is not an answer.

Requests are one run if they repeat a history, or are linked by `conversation` or `previous_response_id`. So
are copies of a chat that were saved as it grew, if they share a vendor's call id. A client that rewrites
earlier turns can start a second run.

A call has failed with `is_error`, `error`, a `failed` status, a timeout, or a shell's exit code other than
0 (except a 1 with no output). If empty replies get the same words in the user's role more than once, those
words are the steps' error, and not a person's turn.

The tool calls are unknown, with a note, after any of these: an unknown role, item or block; a result
without its call; calls under an unknown key or in an unknown notation; a malformed call; a reply that holds
its own results; a link to a request that is not in the file; a history that begins with a `compaction`
item.
"""
