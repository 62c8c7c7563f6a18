"""From text and chats to token ids. Nothing here opens a file."""
