"""The hardware check: whether ongrain is right and fast on this machine.

It is a list of steps (`suite`), which a second process runs (`worker`), so that no crash or hang
can take the others with it. Most steps run a small graph and compare its results with NumPy's
(`cases`, `running`). Each notes facts as it goes, so a step that dies has told what it was doing.
"""
