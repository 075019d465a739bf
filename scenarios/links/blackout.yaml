description: Nothing arrives.
loss: 1
