"""The data of the fish-school network: tracks, the kicks cut from them, and a simulated school."""
