"""The communication link: codec, packets, channel model, proxy, broker and transports."""
