"""What the coordinator does, one subject to a module.

Two mutexes guard a state, always taken in this order: the file's (`shared_file`), held while the
shared file is read for outside writes or put, and the records' (`transactions`), held for one transaction.
"""
