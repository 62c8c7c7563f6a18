"""What all jobs share. Read these in order:

- `stage.py`: a job is stages, a stage is tasks, and a finished task leaves a receipt;
- `job.py`: running a stage, less the tasks that have a receipt;
- `driver.py`: a job's life, from claiming its output to publishing it;
- `workers.py`: threads, processes and Dask behind one loop.

The driver leaves two questions to others: `resume.py` says whether an earlier job is the same, and
`output.py` how a folder is claimed and replaced.
"""
