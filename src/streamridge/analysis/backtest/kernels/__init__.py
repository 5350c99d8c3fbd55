"""The compiled parts of a backtest. They only arrange the work: all arithmetic on records is `streamridge.kernels`."""
