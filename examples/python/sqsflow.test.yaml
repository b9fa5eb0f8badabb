- name: missing readings do not reach the program
  input: {sensor: boiler, day: "2027-01-04", readings: [60, null, 64]}
  steps:
    fit:
      expected_request: {command: [python3, fit.py], with: [[0, 60], [2, 64]]}
      output: {slope: 2}
  expected:
    output: {slope: 2}
