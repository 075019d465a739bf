"""Environments for learners: `SwarmVectorEnv`, its PettingZoo adapter and the papers' games. None imports torch."""
