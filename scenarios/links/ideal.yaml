description: No limit, delay or loss. Bytes are still counted.
