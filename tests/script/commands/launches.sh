torchrun --nproc_per_node=3 --master_port=29999 plain.py
