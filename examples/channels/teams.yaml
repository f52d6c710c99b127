# Two channels, for namespaces labelled team=checkout and team=platform. docs/notices.md says how to set each up.
kind: Channel
name: checkout
webhook:
  parameter: /podsteward/checkout # holds the URL of a Slack-style webhook
---
kind: Channel
name: platform
topic: arn:aws:sns:us-east-1:123456789012:podsteward-platform
