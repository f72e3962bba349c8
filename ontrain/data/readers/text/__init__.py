"""Text: tokenizers, chat templates, and files of chats, pairs and documents."""
