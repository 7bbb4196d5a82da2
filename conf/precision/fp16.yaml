dtype: fp16
autocast: fp16
weights: fp16
adapters: fp32 # the gradient scaler refuses fp16 gradients
