"""A policy in plain Python, with its own features, a GRU and a packet of its own.

    hil run rescue --policy examples/own_policy/recurrent.py:CallHome

The GRU's weights are set by hand so that it remembers the last received call. Load trained weights instead.
"""

import numpy as np
import torch

import hil
from hil.tasks.rescue import Candidate

PACKET = np.dtype([("north_cm", ">i4"), ("east_cm", ">i4")])
SCALE = 0.01  # Keeps positions in the linear range of tanh.


class CallHome(hil.Script):
    terms = hil.Terms(hil.TokenFormat((8,) * PACKET.itemsize), decision_s=1, max_age_s=3)

    def begin(self, vehicles):
        super().begin(vehicles)
        self.state = torch.zeros(len(vehicles), 2)
        self.gru = torch.nn.GRUCell(3, 2).requires_grad_(False)
        for parameter in self.gru.parameters():
            parameter.zero_()
        # The update gate keeps the state, except when a call is received.
        self.gru.bias_ih[2:4] = 20
        self.gru.weight_ih[2:4, 2] = -40
        self.gru.weight_ih[4:6, :2] = SCALE * torch.eye(2)

    def speak(self, observations):
        offered, positions = self.candidates(observations)
        packets = np.zeros(len(observations), PACKET)
        packets["north_cm"], packets["east_cm"] = positions[:, Candidate.SIGHTING].T * self.unit_m * 100
        return offered[:, Candidate.SIGHTING], packets.view(np.uint8).reshape(len(packets), -1)

    def act(self, observations, heard):
        offered, positions = self.candidates(observations)
        packets = heard.tokens.astype(np.uint8).view(PACKET)[..., 0]
        calls = np.stack((packets["north_cm"], packets["east_cm"]), -1) / self.unit_m / 100
        is_first_sender = heard.mask & (heard.mask.cumsum(1) == 1)
        features = np.column_stack(((calls * is_first_sender[..., None]).sum(1), is_first_sender.any(1)))
        self.state = self.gru(torch.from_numpy(features).float(), self.state)

        # Two callers would wait for each other, so the one with the higher index helps first.
        calling = offered[:, Candidate.SIGHTING] & ~(heard.mask & heard.senior).any(1)
        goals = np.where(is_first_sender.any(1)[:, None], self.state.numpy() / SCALE, positions[:, Candidate.OWN_SWEEP])
        return np.where(calling[:, None], positions[:, Candidate.SIGHTING], goals)
