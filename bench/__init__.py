"""Speed and memory, measured beside whichever other trainers are installed. See docs/performance.md."""
