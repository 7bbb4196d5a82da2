"""What runs inside a job's process. It needs only the standard library and the job's framework, on Python 3.8."""
