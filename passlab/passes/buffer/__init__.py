"""From values to memory: the passes that give each value a buffer, share buffers, and place them in one arena."""

from passlab.passes.buffer.assign_buffers import assign_buffers
from passlab.passes.buffer.open_applies import open_applies
from passlab.passes.buffer.pack_arena import pack_arena
from passlab.passes.buffer.remove_copies import remove_copies
from passlab.passes.buffer.reuse_buffers import reuse_buffers
from passlab.passes.buffer.share_kernels import share_kernels
from passlab.passes.buffer.shorten_lifetimes import shorten_lifetimes
from passlab.passes.buffer.swap_loop_buffers import swap_loop_buffers

__all__ = [
    "assign_buffers",
    "open_applies",
    "pack_arena",
    "remove_copies",
    "reuse_buffers",
    "share_kernels",
    "shorten_lifetimes",
    "swap_loop_buffers",
]
