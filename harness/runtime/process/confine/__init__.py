"""The namespaces in which a confined job runs. runner/confine/ is the part outside."""
