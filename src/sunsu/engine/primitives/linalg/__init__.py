"""Matrix factorisations and solves. Each acts on the last two axes; the others are a batch."""
