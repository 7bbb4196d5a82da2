name: Set up the harness
description: Installs the harness, and restores its stacks and images.
inputs:
  cache:
    description: Jobs that use the same stacks share a name. With none, nothing is restored.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # confinement and images need user namespaces
      shell: bash
    - run: pip install -e .
      shell: bash
    - if: inputs.cache != ''
      run: sudo apt-get update -qq && sudo apt-get install -y -qq bindfs strace
      shell: bash
    - if: inputs.cache != ''
      uses: actions/cache@v4
      with:
        # Not the downloads, which the stacks' files only repeat.
        path: |
          ~/.cache/training-harness/stacks
          ~/.cache/training-harness/images
          ~/.cache/training-harness/pythons
          ~/.cache/training-harness/tools
          ~/.cache/huggingface/hub
        key: harness-${{ inputs.cache }}-${{ env.pythonLocation }}-${{ hashFiles('conf/stack/*', 'conf/image/*') }}
