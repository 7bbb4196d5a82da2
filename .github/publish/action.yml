name: Publish the report
description: Writes the job summary, and keeps the reports and logs in results/ as an artifact.
inputs:
  name:
    description: The artifact's name.
    required: true
runs:
  using: composite
  steps:
    - run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      shell: bash
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: |
          results/report.html
          results/junit.xml
          results/results.json
          results/cells/*/logs
