"""What all jobs share. Read these in order:

- `stage.py`: a job is stages, a stage is tasks, and a finished task leaves a receipt;
- `job.py`: running a stage, less the tasks that have a receipt;
- `driver.py`: a job's life, from claiming its output to publishing it;
- `workers.py`: threads, processes and Dask behind one loop.
"""
