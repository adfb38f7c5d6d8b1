"""The types that every layer shares. Nothing here opens a file or a socket."""
