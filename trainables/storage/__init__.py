"""One interface to local directories and S3 buckets. Every write is atomic."""

from .base import FileInfo, Lock, LogAppender, StoragePath
from .operations import (
    conflicts_with_directory,
    create_lock,
    create_log_appender,
    fetch_to_local,
    get_free_bytes,
    get_local_mirror,
    is_accessible_file,
    is_occupied,
    is_remote,
    list_children,
    list_files,
    parse_path,
    publish_directory,
    read_line_blocks,
    remove_path,
    write_file,
)

__all__ = [
    "FileInfo",
    "Lock",
    "LogAppender",
    "StoragePath",
    "conflicts_with_directory",
    "create_lock",
    "create_log_appender",
    "fetch_to_local",
    "get_free_bytes",
    "get_local_mirror",
    "is_accessible_file",
    "is_occupied",
    "is_remote",
    "list_children",
    "list_files",
    "parse_path",
    "publish_directory",
    "read_line_blocks",
    "remove_path",
    "write_file",
]
