# For --stacks-file. A stack without a region or a profile takes those of the command.
stacks:
  - {name: podsteward, region: eu-west-1, profile: staging}
  - {name: podsteward, region: eu-west-1, profile: production}
  - {name: podsteward, region: us-east-1, profile: production}
