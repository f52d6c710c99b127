AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: podsteward, a pod reaper and a game-room health controller for one EKS cluster

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: Cluster}
        Parameters:
          - ClusterName
          - DryRun
          - Rooms
          - WatchNamespaces
      - Label: {default: Network (only for a private cluster endpoint)}
        Parameters:
          - SubnetIds
          - SecurityGroupIds
      - Label: {default: Running}
        Parameters:
          - ReaperSchedule
          - HealthSchedule
          - RoomRequestsPerSecond
          - Architecture
          - LogLevel
          - LogRetentionDays
          - PermissionsBoundary
      - Label: {default: Alarms}
        Parameters:
          - AlarmEmail
          - StoppedAfterMinutes
      - Label: {default: Channels}
        Parameters:
          - WebhookHosts
      - Label: {default: Maestro's gRPC forwarders}
        Parameters:
          - Forwarders
          - ForwarderHosts
      - Label: {default: Prometheus (only for LowNodeUtilization)}
        Parameters:
          - PrometheusHosts
          - PrometheusWorkspaceArn
      - Label: {default: Reaper rules (a pod goes when every rule that is set flags it)}
        Parameters:
          - MaxDuration
          - MaxUnready
          - ContainerStatuses
          - PodStatuses
          - PodStatusPhases
          - ChaosChance
          - RulesEnabled
          - HonorAnnotations
      - Label: {default: Reaper scope}
        Parameters:
          - Namespace
          - ExcludeLabelKey
          - ExcludeLabelValues
          - RequireLabelKey
          - RequireLabelValues
          - RequireAnnotationKey
          - RequireAnnotationValues
      - Label: {default: Reaper removal and safety}
        Parameters:
          - Evict
          - GracePeriod
          - MaxPods
          - PodSortingStrategy
          - Protections
          - Guards
          - TimeWindows
          - Schedule
          - RunDuration
          - LogFormat

Parameters:
  # Cluster
  ClusterName:
    Type: String
    Description: Name of the EKS cluster. Its authentication mode must be API or API_AND_CONFIG_MAP.
    AllowedPattern: '[0-9A-Za-z][A-Za-z0-9_-]{0,99}'
    ConstraintDescription: must be the cluster's name, not its ARN
  DryRun:
    Type: String
    Default: "true"
    Description: While true, cycles only report what they would do, and no pod is made or removed.
    AllowedPattern: 'true|false'
    ConstraintDescription: must be true or false
  Rooms:
    Type: String
    Default: "true"
    Description: Set to false if you run no game rooms, to leave out everything that serves only them.
    AllowedPattern: 'true|false'
    ConstraintDescription: must be true or false
  WatchNamespaces:
    Type: String
    Default: ""
    Description: Namespaces that the reaper may read, separated by commas. Empty means the whole cluster.
    AllowedPattern: '([a-z0-9]([-a-z0-9]*[a-z0-9])?( *, *[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?'
    ConstraintDescription: must be empty, or namespaces separated by commas

  # Network (only for a private cluster endpoint)
  SubnetIds:
    Type: String
    Default: ""
    Description: Private subnets for the functions, separated by commas. Empty keeps them outside any VPC.
    AllowedPattern: '(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?'
    ConstraintDescription: must be empty, or subnet ids separated by commas, without spaces
  SecurityGroupIds:
    Type: String
    Default: ""
    Description: Security groups that may reach the cluster's endpoint on port 443. Needed with SubnetIds.
    AllowedPattern: '(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?'
    ConstraintDescription: must be empty, or security group ids separated by commas, without spaces

  # Running
  ReaperSchedule:
    Type: String
    Default: "rate(1 minute)"
    Description: How often EventBridge starts the reaper.
    AllowedPattern: 'rate\((1 (minute|hour|day)|([2-9]|[1-9][0-9]+) (minutes|hours|days))\)|cron\(\S+ \S+ (\? \S+ [^?\s]+|[^?\s]+ \S+ \?) \S+\)'
    ConstraintDescription: "must be like rate(1 minute), rate(5 minutes) or cron(0/5 * * * ? *): six fields, with ? for the day or the weekday"
  HealthSchedule:
    Type: String
    Default: "rate(1 minute)"
    Description: How often EventBridge starts the health controller.
    AllowedPattern: 'rate\((1 (minute|hour|day)|([2-9]|[1-9][0-9]+) (minutes|hours|days))\)|cron\(\S+ \S+ (\? \S+ [^?\s]+|[^?\s]+ \S+ \?) \S+\)'
    ConstraintDescription: "must be like rate(1 minute), rate(5 minutes) or cron(0/5 * * * ? *): six fields, with ? for the day or the weekday"
  RoomRequestsPerSecond:
    Type: String
    Default: "1200"
    Description: Throttle of each route that rooms call. Keep it well above rooms divided by seconds between pings.
    AllowedPattern: '[1-9][0-9]{0,5}'
    ConstraintDescription: must be a whole number from 1 to 999999
  Architecture:
    Type: String
    Default: "arm64"
    Description: Processor of the functions. The same build serves both; arm64 costs less.
    AllowedPattern: 'arm64|x86_64'
    ConstraintDescription: must be arm64 or x86_64
  LogLevel:
    Type: String
    Default: "Info"
    Description: Trace, Debug, Info, Warning, Error, Fatal or Panic. Debug says why each pod stays.
    AllowedPattern: '(?i)(trace|debug|info|warning|error|fatal|panic)'
    ConstraintDescription: must be Trace, Debug, Info, Warning, Error, Fatal or Panic
  LogRetentionDays:
    Type: String
    Default: "30"
    Description: Days for which CloudWatch keeps the logs.
    AllowedPattern: '1|3|5|7|14|30|60|90|120|150|180|365|400|545|731|1096|1827|2192|2557|2922|3288|3653'
    ConstraintDescription: must be a period that CloudWatch offers, such as 7, 14, 30, 90 or 365
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: ARN of a managed policy to set as the permissions boundary of every role. Empty means none.
    AllowedPattern: '(arn:aws[-a-z]*:iam::([0-9]{12}|aws):policy/[!-~]+)?'
    ConstraintDescription: must be empty, or the ARN of an IAM policy

  # Alarms
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to send alarms to, once it has confirmed. Empty leaves the topic without a subscriber.
    AllowedPattern: '([^@\s,]+@[^@\s,]+\.[^@\s,]+)?'
    ConstraintDescription: must be empty, or one e-mail address
  StoppedAfterMinutes:
    Type: String
    Default: "15"
    Description: Raise an alarm after this long without a scheduled cycle. Keep it above twice the slower schedule.
    AllowedPattern: '[3-9]|[1-9][0-9]{1,2}|1[0-3][0-9]{2}|14[0-3][0-9]|1440'
    ConstraintDescription: must be a whole number from 3 to 1440

  # Channels
  WebhookHosts:
    Type: String
    Default: ""
    Description: Hosts that channels' webhooks may be on, separated by commas, such as hooks.slack.com. Empty means any.
    AllowedPattern: '([a-z0-9][-a-z0-9.]*( *, *[a-z0-9][-a-z0-9.]*)*)?'
    ConstraintDescription: must be empty, or host names in lower case, separated by commas

  # Maestro's gRPC forwarders
  Forwarders:
    Type: String
    Default: "false"
    Description: Set to true to add the function that sends gRPC to the schedulers' forwarders. It needs Rooms.
    AllowedPattern: 'true|false'
    ConstraintDescription: must be true or false
  ForwarderHosts:
    Type: String
    Default: ""
    Description: Hosts that forwarders may be on, separated by commas. Empty means any.
    AllowedPattern: '([a-z0-9][-a-z0-9.]*( *, *[a-z0-9][-a-z0-9.]*)*)?'
    ConstraintDescription: must be empty, or host names in lower case, separated by commas

  # Prometheus (only for LowNodeUtilization)
  PrometheusHosts:
    Type: String
    Default: ""
    Description: Hosts that policies may send queries to, separated by commas. Empty means any.
    AllowedPattern: '([a-z0-9][-a-z0-9.]*( *, *[a-z0-9][-a-z0-9.]*)*)?'
    ConstraintDescription: must be empty, or host names in lower case, separated by commas
  PrometheusWorkspaceArn:
    Type: String
    Default: ""
    Description: A workspace of Amazon Managed Service for Prometheus that the reaper may query. Empty means none.
    AllowedPattern: '(arn:aws[-a-z]*:aps:[-a-z0-9]+:[0-9]{12}:workspace/[-a-zA-Z0-9]+)?'
    ConstraintDescription: must be empty, or the ARN of a workspace

  # Reaper rules (a pod goes when every rule that is set flags it)
  MaxDuration:
    Type: String
    Default: ""
    Description: Flag pods that started longer ago than this, such as 12h or 7d.
    AllowedPattern: '(\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|ms|s|m|h|d))+))?'
    ConstraintDescription: must be empty, or a duration such as 30s, 1h30m or 7d
  MaxUnready:
    Type: String
    Default: ""
    Description: Flag pods that have been unready for longer than this, such as 10m.
    AllowedPattern: '(\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|ms|s|m|h|d))+))?'
    ConstraintDescription: must be empty, or a duration such as 30s, 1h30m or 7d
  ContainerStatuses:
    Type: String
    Default: ""
    Description: Flag pods with a container in one of these states, such as CrashLoopBackOff,ImagePullBackOff.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  PodStatuses:
    Type: String
    Default: ""
    Description: Flag pods whose status has one of these reasons, such as Evicted.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  PodStatusPhases:
    Type: String
    Default: ""
    Description: Flag pods in one of these phases, such as Failed,Succeeded.
    AllowedPattern: '[A-Za-z, ]*'
    ConstraintDescription: must be empty, or phases separated by commas
  ChaosChance:
    Type: String
    Default: ""
    Description: Flag each pod with this chance in every cycle, from 0 to 1.
    AllowedPattern: '(\+?(0\.?|0?\.[0-9]+|1(\.0*)?|[0-9](\.[0-9]*)?[eE]-0*[1-9][0-9]*))?'
    ConstraintDescription: must be empty, or a number from 0 to 1
  RulesEnabled:
    Type: String
    Default: ""
    Description: Use only these rules, such as Duration,Unready. Empty enables all.
    AllowedPattern: '[A-Za-z_, -]*'
    ConstraintDescription: must be empty, or rule names separated by commas
  HonorAnnotations:
    Type: String
    Default: ""
    Description: Set to false to ignore pod-reaper/ annotations on pods. Empty means true.
    AllowedPattern: '(1|t|T|TRUE|true|True|0|f|F|FALSE|false|False)?'
    ConstraintDescription: must be empty, true or false

  # Reaper scope
  Namespace:
    Type: String
    Default: ""
    Description: Apply the rules in this namespace only. Empty means all.
    AllowedPattern: '([a-z0-9]([-a-z0-9]*[a-z0-9])?)?'
    ConstraintDescription: must be empty, or one namespace
  ExcludeLabelKey:
    Type: String
    Default: ""
    Description: Skip pods on which this label has one of ExcludeLabelValues.
    AllowedPattern: '[A-Za-z0-9._/-]*'
    ConstraintDescription: must be empty, or a key such as example.com/team
  ExcludeLabelValues:
    Type: String
    Default: ""
    Description: Values for ExcludeLabelKey, separated by commas.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  RequireLabelKey:
    Type: String
    Default: ""
    Description: Judge only pods on which this label has one of RequireLabelValues.
    AllowedPattern: '[A-Za-z0-9._/-]*'
    ConstraintDescription: must be empty, or a key such as example.com/team
  RequireLabelValues:
    Type: String
    Default: ""
    Description: Values for RequireLabelKey, separated by commas.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  RequireAnnotationKey:
    Type: String
    Default: ""
    Description: Judge only pods on which this annotation has one of RequireAnnotationValues.
    AllowedPattern: '[A-Za-z0-9._/-]*'
    ConstraintDescription: must be empty, or a key such as example.com/team
  RequireAnnotationValues:
    Type: String
    Default: ""
    Description: Values for RequireAnnotationKey, separated by commas.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text

  # Reaper removal and safety
  Evict:
    Type: String
    Default: ""
    Description: Set to true to evict pods, which honours PodDisruptionBudgets. Empty means delete them.
    AllowedPattern: '(1|t|T|TRUE|true|True|0|f|F|FALSE|false|False)?'
    ConstraintDescription: must be empty, true or false
  GracePeriod:
    Type: String
    Default: ""
    Description: Time that a removed pod gets to stop, such as 30s. Empty means the pod's own.
    AllowedPattern: '(\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|ms|s|m|h|d))+))?'
    ConstraintDescription: must be empty, or a duration such as 30s, 1h30m or 7d
  MaxPods:
    Type: String
    Default: ""
    Description: Most pods to remove in one cycle. Empty or 0 means no cap.
    AllowedPattern: '(-?[0-9]+)?'
    ConstraintDescription: must be empty, or a whole number
  PodSortingStrategy:
    Type: String
    Default: ""
    Description: Which pods go first under a cap (random, oldest-first, youngest-first or pod-deletion-cost).
    AllowedPattern: '(random|oldest-first|youngest-first|pod-deletion-cost)?'
    ConstraintDescription: must be empty, random, oldest-first, youngest-first or pod-deletion-cost
  Protections:
    Type: String
    Default: ""
    Description: More protections, separated by commas, such as daemonset,local-storage.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  Guards:
    Type: String
    Default: ""
    Description: Guards that hold removals back for a later cycle, separated by commas.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  TimeWindows:
    Type: String
    Default: ""
    Description: Times at which pods may be removed. Empty means always.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  Schedule:
    Type: String
    Default: ""
    Description: pod-reaper's schedule, such as @every 10m or a five-field cron. Empty means at every ReaperSchedule tick.
    AllowedPattern: '[ -~]*'
    ConstraintDescription: must be one line of plain ASCII text
  RunDuration:
    Type: String
    Default: ""
    Description: Stop reaping this long after the start. Empty or 0s means never.
    AllowedPattern: '(\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|ms|s|m|h|d))+))?'
    ConstraintDescription: must be empty, or a duration such as 30s, 1h30m or 7d
  LogFormat:
    Type: String
    Default: ""
    Description: Accepted for pod-reaper's sake (Logrus or Fluentd). Logs are always JSON.
    AllowedPattern: '(?i)(logrus|fluentd)?'
    ConstraintDescription: must be empty, Logrus or Fluentd

Rules:
  SubnetsComeWithSecurityGroups:
    Assertions:
      - Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
        AssertDescription: Set both SubnetIds and SecurityGroupIds, or neither.
  ExcludeLabelKeyComesWithValues:
    Assertions:
      - Assert: !Or
          - !And [!Equals [!Ref ExcludeLabelKey, ""], !Equals [!Ref ExcludeLabelValues, ""]]
          - !And [!Not [!Equals [!Ref ExcludeLabelKey, ""]], !Not [!Equals [!Ref ExcludeLabelValues, ""]]]
        AssertDescription: Set both ExcludeLabelKey and ExcludeLabelValues, or neither.
  RequireLabelKeyComesWithValues:
    Assertions:
      - Assert: !Or
          - !And [!Equals [!Ref RequireLabelKey, ""], !Equals [!Ref RequireLabelValues, ""]]
          - !And [!Not [!Equals [!Ref RequireLabelKey, ""]], !Not [!Equals [!Ref RequireLabelValues, ""]]]
        AssertDescription: Set both RequireLabelKey and RequireLabelValues, or neither.
  RequireAnnotationKeyComesWithValues:
    Assertions:
      - Assert: !Or
          - !And [!Equals [!Ref RequireAnnotationKey, ""], !Equals [!Ref RequireAnnotationValues, ""]]
          - !And [!Not [!Equals [!Ref RequireAnnotationKey, ""]], !Not [!Equals [!Ref RequireAnnotationValues, ""]]]
        AssertDescription: Set both RequireAnnotationKey and RequireAnnotationValues, or neither.

Conditions:
  HasRooms: !Equals [!Ref Rooms, "true"]
  HasForwarders: !And [!Equals [!Ref Rooms, "true"], !Equals [!Ref Forwarders, "true"]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasWorkspace: !Not [!Equals [!Ref PrometheusWorkspaceArn, ""]]
  InVpc: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]

Globals:
  Function:
    Runtime: python3.13
    Handler: handler.handler
    Architectures: [!Ref Architecture]
    Timeout: 120
    MemorySize: 1024
    Layers: [!Ref SharedLayer]
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Split [",", !Ref SubnetIds]
        SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
      - !Ref AWS::NoValue
    Environment:
      Variables:
        CLUSTER_NAME: !Ref ClusterName
        STACK_NAME: !Ref AWS::StackName
        TABLE_NAME: !Ref Table
        DRY_RUN: !Ref DryRun
        LOG_LEVEL: !Ref LogLevel

Resources:
  # ---- Shared by all functions

  SharedLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile # shared/Makefile: one layer holds the native modules of both architectures
    Properties:
      LayerName: !Sub ${AWS::StackName}-shared
      ContentUri: shared/
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  ExpressionsLayer: # only for the two functions that evaluate rules.when
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      LayerName: !Sub ${AWS::StackName}-expressions
      ContentUri: shared/
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  GrpcLayer: # only for the forwarder
    Type: AWS::Serverless::LayerVersion
    Condition: HasForwarders
    Metadata:
      BuildMethod: makefile
    Properties:
      LayerName: !Sub ${AWS::StackName}-grpc
      ContentUri: shared/
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  EventBus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Sub ${AWS::StackName}-rooms # it carries pods' events too; another name would replace it, and lose its rules

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expiresAt, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  ClusterAccessPolicy:
    Type: AWS::IAM::ManagedPolicy
    DependsOn: CheckedSettings # and with it every role and access entry
    Properties:
      Description: Find the cluster's endpoint and, from a VPC, reach it
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [eks:DescribeCluster]
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          # Lambda itself makes these calls, and asks for them on every resource. They do not depend on InVpc:
          # Lambda deletes the network interfaces up to 20 minutes after the functions have left the VPC.
          - Effect: Allow
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
          - Effect: Deny # only calls from a function's own code carry this key
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
            Condition:
              ArnLike:
                lambda:SourceFunctionArn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:*

  # ---- Queues

  RemoveQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-remove.fifo
      FifoQueue: true
      SqsManagedSseEnabled: true
      VisibilityTimeout: 720 # six times the executor's timeout
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt RemoveDeadLetterQueue.Arn
        maxReceiveCount: 5

  RemoveDeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-remove-dead-letters.fifo
      FifoQueue: true
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600 # 14 days, the most that SQS offers

  AddQueue:
    Type: AWS::SQS::Queue
    Condition: HasRooms
    Properties:
      QueueName: !Sub ${AWS::StackName}-add.fifo
      FifoQueue: true
      SqsManagedSseEnabled: true
      VisibilityTimeout: 720 # six times the executor's timeout
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt AddDeadLetterQueue.Arn
        maxReceiveCount: 5

  AddDeadLetterQueue:
    Type: AWS::SQS::Queue
    Condition: HasRooms
    Properties:
      QueueName: !Sub ${AWS::StackName}-add-dead-letters.fifo
      FifoQueue: true
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600 # 14 days, the most that SQS offers

  # ---- Reaper

  ReaperFunction:
    Type: AWS::Serverless::Function
    DependsOn: [CheckedSettings, ReaperAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-reaper
      Description: Decides which pods should go, and queues their removal
      CodeUri: functions/reaper/
      MemorySize: 1769 # one whole vCPU
      Layers: [!Ref ExpressionsLayer]
      Role: !GetAtt ReaperRole.Arn
      LoggingConfig: {LogGroup: !Ref ReaperLogs}
      Environment:
        Variables:
          REMOVE_QUEUE_URL: !Ref RemoveQueue
          NOTIFIER_FUNCTION: !Ref NotifierFunction
          WATCH_NAMESPACES: !Ref WatchNamespaces
          PROMETHEUS_HOSTS: !Ref PrometheusHosts
          MAX_DURATION: !Ref MaxDuration
          MAX_UNREADY: !Ref MaxUnready
          CONTAINER_STATUSES: !Ref ContainerStatuses
          POD_STATUSES: !Ref PodStatuses
          POD_STATUS_PHASES: !Ref PodStatusPhases
          CHAOS_CHANCE: !Ref ChaosChance
          RULES_ENABLED: !Ref RulesEnabled
          HONOR_ANNOTATIONS: !Ref HonorAnnotations
          NAMESPACE: !Ref Namespace
          EXCLUDE_LABEL_KEY: !Ref ExcludeLabelKey
          EXCLUDE_LABEL_VALUES: !Ref ExcludeLabelValues
          REQUIRE_LABEL_KEY: !Ref RequireLabelKey
          REQUIRE_LABEL_VALUES: !Ref RequireLabelValues
          REQUIRE_ANNOTATION_KEY: !Ref RequireAnnotationKey
          REQUIRE_ANNOTATION_VALUES: !Ref RequireAnnotationValues
          EVICT: !Ref Evict
          GRACE_PERIOD: !Ref GracePeriod
          MAX_PODS: !Ref MaxPods
          POD_SORTING_STRATEGY: !Ref PodSortingStrategy
          PROTECTIONS: !Ref Protections
          GUARDS: !Ref Guards
          TIME_WINDOWS: !Ref TimeWindows
          SCHEDULE: !Ref Schedule
          RUN_DURATION: !Ref RunDuration
          LOG_FORMAT: !Ref LogFormat
      EventInvokeConfig: # the next tick is the retry
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Tick:
          Type: ScheduleV2
          Properties:
            OmitName: true # or a second stack's schedule would get the same name
            ScheduleExpression: !Ref ReaperSchedule
            Input: '{"scheduledTime": "<aws.scheduler.scheduled-time>"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]

  ReaperRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy]
      Policies:
        - PolicyName: reaper
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [control, history, last-cycle, "notice/*", outbox, owner, policy, policy-memory, slot]
              - Effect: Allow
                Action: [dynamodb:BatchGetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [dry-run-index, "heartbeat/*", owner]
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [control, dry-run-index, last-cycle, owner, policy-memory, slot]
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [dry-run, "notice/*"]
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !GetAtt NotifierFunction.Arn
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt RemoveQueue.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ReaperLogs.Arn
              - !If
                - HasWorkspace
                - Effect: Allow
                  Action: [aps:QueryMetrics]
                  Resource: !Ref PrometheusWorkspaceArn
                - !Ref AWS::NoValue

  ReaperAccessEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReaperRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:reaper"]

  ReaperLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-reaper
      RetentionInDays: !Ref LogRetentionDays

  # ---- Health controller

  HealthControllerFunction:
    Type: AWS::Serverless::Function
    Condition: HasRooms
    DependsOn: [CheckedSettings, HealthControllerAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-health-controller
      Description: Compares each scheduler's rooms with what it should have, and queues the difference
      CodeUri: functions/health_controller/
      Role: !GetAtt HealthControllerRole.Arn
      LoggingConfig: {LogGroup: !Ref HealthControllerLogs}
      Environment:
        Variables:
          ADD_QUEUE_URL: !Ref AddQueue
          REMOVE_QUEUE_URL: !Ref RemoveQueue
          UPKEEP_FUNCTION: !Ref UpkeepFunction
          FORWARDER_FUNCTION: !If [HasForwarders, !Ref ForwarderFunction, ""]
      EventInvokeConfig: # the next tick is the retry
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Tick:
          Type: ScheduleV2
          Properties:
            OmitName: true # or a second stack's schedule would get the same name
            ScheduleExpression: !Ref HealthSchedule
            Input: '{"scheduledTime": "<aws.scheduler.scheduled-time>"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]

  HealthControllerRole:
    Type: AWS::IAM::Role
    Condition: HasRooms
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy]
      Policies:
        - PolicyName: health-controller
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", control, fleet, "heartbeat/*", last-cycle, refusals, "refused-allocation/*", scheduler, slot, "version/*"]
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [fleet, last-cycle, "operation/*", scheduler, slot, "version/*"]
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: [!GetAtt AddQueue.Arn, !GetAtt RemoveQueue.Arn]
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: [!GetAtt UpkeepFunction.Arn, !If [HasForwarders, !GetAtt ForwarderFunction.Arn, !Ref "AWS::NoValue"]]
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt HealthControllerLogs.Arn

  HealthControllerAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRooms
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt HealthControllerRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:health-controller"]

  HealthControllerLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-health-controller
      RetentionInDays: !Ref LogRetentionDays

  # ---- Add executor

  AddExecutorFunction:
    Type: AWS::Serverless::Function
    Condition: HasRooms
    DependsOn: [CheckedSettings, AddExecutorAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-add-executor
      Description: Creates the pods of new rooms
      CodeUri: functions/add_executor/
      Role: !GetAtt AddExecutorRole.Arn
      LoggingConfig: {LogGroup: !Ref AddExecutorLogs}
      Environment:
        Variables:
          ADD_QUEUE_URL: !Ref AddQueue
          ROOMS_API_URL: !GetAtt HttpApi.ApiEndpoint
      Events:
        Operations:
          Type: SQS
          Properties:
            Queue: !GetAtt AddQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 5} # bounds the load on the API server

  AddExecutorRole:
    Type: AWS::IAM::Role
    Condition: HasRooms
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy]
      Policies:
        - PolicyName: add-executor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [history, scheduler, "version/*"]
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["operation/*", refusals, signing-key, slot]
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [history]
              - Effect: Allow
                Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt AddQueue.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt AddExecutorLogs.Arn

  AddExecutorAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRooms
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt AddExecutorRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:add-executor"]

  AddExecutorLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-add-executor
      RetentionInDays: !Ref LogRetentionDays

  # ---- HTTP API

  HttpApi:
    Type: AWS::Serverless::HttpApi
    Condition: HasRooms
    Properties:
      Auth:
        EnableIamAuthorizer: true
        DefaultAuthorizer: AWS_IAM
      AccessLogSettings:
        DestinationArn: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${HttpApiLogs}
        # The route's pattern and never the path, which may hold a room's token.
        Format: !Sub >-
          {"stack":"${AWS::StackName}","request":"$context.requestId","route":"$context.routeKey",
          "status":"$context.status","ms":"$context.responseLatency","from":"$context.identity.sourceIp",
          "caller":"$context.identity.userArn","error":"$context.integrationErrorMessage"}
      RouteSettings: # the open routes, where even a wrong token costs an invocation
        ANY /scheduler/{scheduler}/rooms/{room}/{action}:
          ThrottlingRateLimit: !Ref RoomRequestsPerSecond
          ThrottlingBurstLimit: !Ref RoomRequestsPerSecond
        ANY /token/{token}/scheduler/{scheduler}/rooms/{room}/{action}:
          ThrottlingRateLimit: !Ref RoomRequestsPerSecond
          ThrottlingBurstLimit: !Ref RoomRequestsPerSecond
        ANY /maestro/scheduler/{scheduler}/rooms/{room}/{action}:
          ThrottlingRateLimit: !Ref RoomRequestsPerSecond
          ThrottlingBurstLimit: !Ref RoomRequestsPerSecond
        ANY /token/{token}/maestro/scheduler/{scheduler}/rooms/{room}/{action}:
          ThrottlingRateLimit: !Ref RoomRequestsPerSecond
          ThrottlingBurstLimit: !Ref RoomRequestsPerSecond
        ANY /maestro/token/{token}/scheduler/{scheduler}/rooms/{room}/{action}:
          ThrottlingRateLimit: !Ref RoomRequestsPerSecond
          ThrottlingBurstLimit: !Ref RoomRequestsPerSecond

  HttpApiLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/vendedlogs/${AWS::StackName}-api
      RetentionInDays: !Ref LogRetentionDays

  # An HTTP API has no metric of throttles. Allocation is left out, since its 429 also means that no room is ready.
  ThrottledRequestsFilter:
    Type: AWS::Logs::MetricFilter
    Condition: HasRooms
    Properties:
      LogGroupName: !Ref HttpApiLogs
      FilterPattern: '{ $.status = "429" && $.route != "*/allocate" }'
      MetricTransformations:
        - MetricNamespace: podsteward
          MetricName: ThrottledRequests
          MetricValue: "1"
          Dimensions: [{Key: Stack, Value: $.stack}]

  # ---- Rooms API: open to the internet, so it writes only heartbeats and events, and lists nothing

  RoomsApiFunction:
    Type: AWS::Serverless::Function
    Condition: HasRooms
    DependsOn: [CheckedSettings, RoomsApiAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-rooms-api
      Description: Takes the pings and events of rooms, each checked against the room's token
      CodeUri: functions/rooms_api/
      Role: !GetAtt RoomsApiRole.Arn
      LoggingConfig: {LogGroup: !Ref RoomsApiLogs}
      Timeout: 29 # API Gateway waits 30 seconds
      MemorySize: 512
      Environment:
        Variables:
          EVENT_BUS_NAME: !Ref EventBus
          FORWARDER_FUNCTION: !If [HasForwarders, !Ref ForwarderFunction, ""]
      Events:
        TokenInHeader:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /scheduler/{scheduler}/rooms/{room}/{action}
            Auth: {Authorizer: NONE} # the function checks the room's token
        TokenInPath:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /token/{token}/scheduler/{scheduler}/rooms/{room}/{action}
            Auth: {Authorizer: NONE} # the function checks the room's token
        MaestroTokenInHeader:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /maestro/scheduler/{scheduler}/rooms/{room}/{action}
            Auth: {Authorizer: NONE} # the function checks the room's token
        MaestroAfterToken:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /token/{token}/maestro/scheduler/{scheduler}/rooms/{room}/{action}
            Auth: {Authorizer: NONE} # the function checks the room's token
        MaestroBeforeToken:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /maestro/token/{token}/scheduler/{scheduler}/rooms/{room}/{action}
            Auth: {Authorizer: NONE} # the function checks the room's token

  RoomsApiRole:
    Type: AWS::IAM::Role
    Condition: HasRooms
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy, !If [HasForwarders, !Ref ForwardingPolicy, !Ref "AWS::NoValue"]]
      Policies:
        - PolicyName: rooms-api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", "heartbeat/*", scheduler, signing-key]
              - Effect: Allow
                Action: [dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", "heartbeat/*"]
              - Effect: Allow
                Action: [events:PutEvents]
                Resource: !GetAtt EventBus.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt RoomsApiLogs.Arn

  RoomsApiAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRooms
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt RoomsApiRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:rooms-api"]

  RoomsApiLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-rooms-api
      RetentionInDays: !Ref LogRetentionDays

  # ---- Management API: behind IAM

  ManagementApiFunction:
    Type: AWS::Serverless::Function
    Condition: HasRooms
    DependsOn: [CheckedSettings, ManagementApiAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-management-api
      Description: Manages schedulers and allocates rooms
      CodeUri: functions/management_api/
      Role: !GetAtt ManagementApiRole.Arn
      LoggingConfig: {LogGroup: !Ref ManagementApiLogs}
      Timeout: 29 # API Gateway waits 30 seconds
      Environment:
        Variables:
          EVENT_BUS_NAME: !Ref EventBus
          HEALTH_FUNCTION: !Ref HealthControllerFunction
          FORWARDER_FUNCTION: !If [HasForwarders, !Ref ForwarderFunction, ""]
      Events:
        Allocate:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: POST
            Path: /scheduler/{scheduler}/rooms/allocate
        Schedulers:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /schedulers
        UnderSchedulers:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /schedulers/{proxy+}
        MaestroAllocate:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: POST
            Path: /maestro/scheduler/{scheduler}/rooms/allocate
        MaestroSchedulers:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /maestro/schedulers
        MaestroUnderSchedulers:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /maestro/schedulers/{proxy+}

  ManagementApiRole:
    Type: AWS::IAM::Role
    Condition: HasRooms
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy, !If [HasForwarders, !Ref ForwardingPolicy, !Ref "AWS::NoValue"]]
      Policies:
        - PolicyName: management-api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["allocation/*", "announced/*", fleet, "heartbeat/*", "operation/*", scheduler, slot, "version/*"]
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["allocation/*", "announced/*", debounce, "heartbeat/*", "operation/*", "refused-allocation/*", scheduler, "version/*"]
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !GetAtt HealthControllerFunction.Arn
              - Effect: Allow
                Action: [events:PutEvents]
                Resource: !GetAtt EventBus.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ManagementApiLogs.Arn

  ManagementApiAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRooms
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ManagementApiRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:management-api"]

  ManagementApiLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-management-api
      RetentionInDays: !Ref LogRetentionDays

  # ---- Upkeep: it invokes only the forwarder, which invokes nothing, so no chain of invocations can loop

  UpkeepFunction:
    Type: AWS::Serverless::Function
    Condition: HasRooms
    DependsOn: [CheckedSettings, UpkeepAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-upkeep
      Description: Releases expired allocations, applies late reports, announces rooms' changes and keeps each scheduler's PDB
      CodeUri: functions/upkeep/
      Role: !GetAtt UpkeepRole.Arn
      LoggingConfig: {LogGroup: !Ref UpkeepLogs}
      Environment:
        Variables:
          EVENT_BUS_NAME: !Ref EventBus
          FORWARDER_FUNCTION: !If [HasForwarders, !Ref ForwarderFunction, ""]
      EventInvokeConfig: # a deleted scheduler's PDB is asked for only once
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 3600

  UpkeepRole:
    Type: AWS::IAM::Role
    Condition: HasRooms
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy, !If [HasForwarders, !Ref ForwardingPolicy, !Ref "AWS::NoValue"]]
      Policies:
        - PolicyName: upkeep
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", fleet, "heartbeat/*", scheduler, "version/*"]
              - Effect: Allow
                Action: [dynamodb:DeleteItem, dynamodb:Query, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", "heartbeat/*"]
              - Effect: Allow
                Action: [events:PutEvents]
                Resource: !GetAtt EventBus.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt UpkeepLogs.Arn

  UpkeepAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRooms
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt UpkeepRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:upkeep"]

  UpkeepLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasRooms
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-upkeep
      RetentionInDays: !Ref LogRetentionDays

  # ---- Forwarder: the only function with grpcio. It may be in the VPC, but has no way into the cluster's API

  ForwarderFunction:
    Type: AWS::Serverless::Function
    Condition: HasForwarders
    DependsOn: CheckedSettings
    Properties:
      FunctionName: !Sub ${AWS::StackName}-forwarder
      Description: Sends Maestro's gRPC calls to the schedulers' forwarders
      CodeUri: functions/forwarder/
      Layers: [!Ref GrpcLayer]
      Role: !GetAtt ForwarderRole.Arn
      LoggingConfig: {LogGroup: !Ref ForwarderLogs}
      Timeout: 60
      MemorySize: 512
      Environment:
        Variables:
          FORWARDER_HOSTS: !Ref ForwarderHosts
      EventInvokeConfig: # the next health cycle is the retry
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60

  ForwarderRole:
    Type: AWS::IAM::Role
    Condition: HasForwarders
    DependsOn: CheckedSettings
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref NetworkAccessPolicy]
      Policies:
        - PolicyName: forwarder
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:BatchGetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["announced/*", "forwarder-outbox/*", forwarder-state, "heartbeat/*", scheduler]
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["forwarder-outbox/*", forwarder-state]
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ForwarderLogs.Arn

  ForwarderLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasForwarders
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-forwarder
      RetentionInDays: !Ref LogRetentionDays

  NetworkAccessPolicy: # as in ClusterAccessPolicy, without the cluster
    Type: AWS::IAM::ManagedPolicy
    Condition: HasForwarders
    DependsOn: CheckedSettings
    Properties:
      Description: Let Lambda put the forwarder function into a VPC
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
          - Effect: Deny # only calls from a function's own code carry this key
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
            Condition:
              ArnLike:
                lambda:SourceFunctionArn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:*

  ForwardingPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasForwarders
    Properties:
      Description: Leave calls for the forwarder function, and start it
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:BatchWriteItem]
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike:
                dynamodb:LeadingKeys: ["forwarder-outbox/*"]
          - Effect: Allow
            Action: [lambda:InvokeFunction]
            Resource: !GetAtt ForwarderFunction.Arn

  # ---- Remove executor

  RemoveExecutorFunction:
    Type: AWS::Serverless::Function
    DependsOn: [CheckedSettings, RemoveExecutorAccessEntry]
    Properties:
      FunctionName: !Sub ${AWS::StackName}-remove-executor
      Description: Checks each queued pod again, then announces, evicts or deletes it
      CodeUri: functions/remove_executor/
      Layers: [!Ref ExpressionsLayer]
      Role: !GetAtt RemoveExecutorRole.Arn
      LoggingConfig: {LogGroup: !Ref RemoveExecutorLogs}
      Environment:
        Variables:
          REMOVE_QUEUE_URL: !Ref RemoveQueue
          EVENT_BUS_NAME: !Ref EventBus
          NOTIFIER_FUNCTION: !Ref NotifierFunction
          WATCH_NAMESPACES: !Ref WatchNamespaces
      Events:
        Operations:
          Type: SQS
          Properties:
            Queue: !GetAtt RemoveQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 5} # bounds the load on the API server

  RemoveExecutorRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref ClusterAccessPolicy]
      Policies:
        - PolicyName: remove-executor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [control, "heartbeat/*", history, policy, scheduler]
              - Effect: Allow
                Action: [dynamodb:BatchGetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["heartbeat/*", "notice/*", owner]
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["operation/*", owner, policy-memory, refusals, slot]
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [history, "notice/*", outbox]
              - Effect: Allow
                Action: [events:PutEvents]
                Resource: !GetAtt EventBus.Arn
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !GetAtt NotifierFunction.Arn
              - Effect: Allow
                Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt RemoveQueue.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt RemoveExecutorLogs.Arn

  RemoveExecutorAccessEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt RemoveExecutorRole.Arn
      KubernetesGroups: [!Sub "${AWS::StackName}:remove-executor"]

  RemoveExecutorLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-remove-executor
      RetentionInDays: !Ref LogRetentionDays

  # ---- Notifier: the only function that reads a secret from AWS, and it has no way into the cluster

  NotifierFunction:
    Type: AWS::Serverless::Function
    DependsOn: CheckedSettings
    Properties:
      FunctionName: !Sub ${AWS::StackName}-notifier
      Description: Sends notices and removals to the teams' chat channels
      CodeUri: functions/notifier/
      Role: !GetAtt NotifierRole.Arn
      LoggingConfig: {LogGroup: !Ref NotifierLogs}
      Timeout: 60
      MemorySize: 512
      VpcConfig: !Ref AWS::NoValue # webhooks are on the internet, which a private subnet may not reach
      Environment:
        Variables:
          WEBHOOK_HOSTS: !Ref WebhookHosts
      EventInvokeConfig: # the next reaper cycle is the retry
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60

  NotifierRole:
    Type: AWS::IAM::Role
    DependsOn: CheckedSettings
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: notifier
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [channel, channel-state, outbox, slot]
              - Effect: Allow
                Action: [dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [channel-state]
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [outbox]
              - Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/podsteward/*
              - Effect: Allow
                Action: [secretsmanager:GetSecretValue]
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:podsteward/*
              - Effect: Allow
                Action: [sns:Publish]
                Resource: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:podsteward-*
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt NotifierLogs.Arn

  NotifierLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-notifier
      RetentionInDays: !Ref LogRetentionDays

  # ---- Settings check: invalid reaper settings fail the deploy, before any other function is changed

  CheckedSettings:
    Type: Custom::CheckedSettings
    Properties:
      ServiceToken: !GetAtt SettingsCheckFunction.Arn
      ServiceTimeout: 180 # by default, CloudFormation waits an hour for a function that cannot start
      Release: !Ref SharedLayer # new code checks unchanged settings again
      Architecture: !Ref Architecture # and so do the other processor's native modules
      Settings:
        DRY_RUN: !Ref DryRun
        LOG_LEVEL: !Ref LogLevel
        WATCH_NAMESPACES: !Ref WatchNamespaces
        PROMETHEUS_HOSTS: !Ref PrometheusHosts
        MAX_DURATION: !Ref MaxDuration
        MAX_UNREADY: !Ref MaxUnready
        CONTAINER_STATUSES: !Ref ContainerStatuses
        POD_STATUSES: !Ref PodStatuses
        POD_STATUS_PHASES: !Ref PodStatusPhases
        CHAOS_CHANCE: !Ref ChaosChance
        RULES_ENABLED: !Ref RulesEnabled
        HONOR_ANNOTATIONS: !Ref HonorAnnotations
        NAMESPACE: !Ref Namespace
        EXCLUDE_LABEL_KEY: !Ref ExcludeLabelKey
        EXCLUDE_LABEL_VALUES: !Ref ExcludeLabelValues
        REQUIRE_LABEL_KEY: !Ref RequireLabelKey
        REQUIRE_LABEL_VALUES: !Ref RequireLabelValues
        REQUIRE_ANNOTATION_KEY: !Ref RequireAnnotationKey
        REQUIRE_ANNOTATION_VALUES: !Ref RequireAnnotationValues
        EVICT: !Ref Evict
        GRACE_PERIOD: !Ref GracePeriod
        MAX_PODS: !Ref MaxPods
        POD_SORTING_STRATEGY: !Ref PodSortingStrategy
        PROTECTIONS: !Ref Protections
        GUARDS: !Ref Guards
        TIME_WINDOWS: !Ref TimeWindows
        SCHEDULE: !Ref Schedule
        RUN_DURATION: !Ref RunDuration
        LOG_FORMAT: !Ref LogFormat

  SettingsCheckFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-settings-check
      Description: Checks the reaper's settings during a deploy
      CodeUri: functions/settings_check/
      Role: !GetAtt SettingsCheckRole.Arn
      LoggingConfig: {LogGroup: !Ref SettingsCheckLogs}
      Timeout: 60
      MemorySize: 512
      VpcConfig: !Ref AWS::NoValue # its answer goes to S3, which a private subnet may not reach

  SettingsCheckRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: settings-check
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SettingsCheckLogs.Arn

  SettingsCheckLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-settings-check
      RetentionInDays: !Ref LogRetentionDays

  # ---- Alarms: docs/runbook.md has a section for each. Those on a cycle's metrics ignore missing data, so that they keep
  # their state between the ticks of a slow schedule; the two "stopped" alarms watch for it.

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmEmailSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  ReaperFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/reaper-failing
      AlarmDescription: At least half of the reaper cycles fail. Run podsteward status, then podsteward doctor.
      Namespace: podsteward
      MetricName: FailedCycles
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Controller, Value: reaper}]
      Statistic: Average
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 0.5
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ReaperStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/reaper-stopped
      AlarmDescription: No scheduled reaper cycle has ended well for some time. Run podsteward doctor.
      Namespace: podsteward
      MetricName: ScheduledCycles
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Controller, Value: reaper}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref StoppedAfterMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HealthFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/health-failing
      AlarmDescription: At least half of the health cycles fail. Run podsteward status, then podsteward doctor.
      Namespace: podsteward
      MetricName: FailedCycles
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Controller, Value: health}]
      Statistic: Average
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 0.5
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HealthStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/health-stopped
      AlarmDescription: No scheduled health cycle has ended well for some time. Run podsteward doctor.
      Namespace: podsteward
      MetricName: ScheduledCycles
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Controller, Value: health}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref StoppedAfterMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RemoveDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/remove-dead-letters
      AlarmDescription: An operation kept failing in the remove executor. Its log says why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt RemoveDeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  AddDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/add-dead-letters
      AlarmDescription: An operation kept failing in the add executor. Its log says why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt AddDeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  OperationFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/operation-failed
      AlarmDescription: An executor gave up on an operation. Run podsteward doctor.
      Namespace: podsteward
      MetricName: FailedOperations
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  LoopGuardAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/loop-guard
      AlarmDescription: Removal does not help a workload, which is now left alone. Run podsteward status.
      Namespace: podsteward
      MetricName: GuardsTripped
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Guard, Value: loop}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  MassMatchGuardAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/mass-match-guard
      AlarmDescription: A policy flags most pods in its scope, and removes no live one. Run podsteward status.
      Namespace: podsteward
      MetricName: GuardsTripped
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Guard, Value: mass-match}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HeartbeatSilenceGuardAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/heartbeat-silence-guard
      AlarmDescription: Most rooms of a scheduler stopped pinging at once. Check the rooms API and the network.
      Namespace: podsteward
      MetricName: GuardsTripped
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}, {Name: Guard, Value: heartbeat-silence}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  PolicyDisabledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/policy-disabled
      AlarmDescription: A stored policy does not load. Run podsteward status.
      Namespace: podsteward
      MetricName: DisabledPolicies
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  PolicySkippedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/policy-skipped
      AlarmDescription: A policy cannot read what it needs. Run podsteward status, then podsteward doctor.
      Namespace: podsteward
      MetricName: SkippedPolicies
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RemovalsRefusedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}/removals-refused
      AlarmDescription: A webhook or RBAC keeps refusing a policy's removals. podsteward status has the server's words.
      Namespace: podsteward
      MetricName: RefusedPolicies
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SchedulerFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/scheduler-failing
      AlarmDescription: A scheduler's rooms are not looked after. Run podsteward status.
      Namespace: podsteward
      MetricName: FailedSchedulers
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RolloutStuckAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/rollout-stuck
      AlarmDescription: A rollout has replaced no room for 15 minutes. Run podsteward status.
      Namespace: podsteward
      MetricName: StuckRollouts
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  NoReadyRoomsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/no-ready-rooms
      AlarmDescription: A scheduler has no room for a new match. Run podsteward status.
      Namespace: podsteward
      MetricName: SchedulersWithoutReadyRooms
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ApiFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/api-failing
      AlarmDescription: The API answers with 5xx. Read its access log, then run podsteward doctor.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ApiThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/api-throttled
      AlarmDescription: API Gateway throttles requests. Read its access log, and check RoomRequestsPerSecond.
      Namespace: podsteward
      MetricName: ThrottledRequests
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RoomsApiThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/rooms-api-throttled
      AlarmDescription: Lambda throttles the function that takes pings. Check the account's concurrency.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref RoomsApiFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ManagementApiThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/management-api-throttled
      AlarmDescription: Lambda throttles the function that allocates rooms. Check the account's concurrency.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref ManagementApiFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  UpkeepFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/upkeep-failing
      AlarmDescription: Lambda gave up on an invocation of upkeep. Read its log, then run podsteward doctor.
      Namespace: AWS/Lambda
      MetricName: AsyncEventsDropped
      Dimensions: [{Name: FunctionName, Value: !Ref UpkeepFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  EventsDelayedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRooms
    Properties:
      AlarmName: !Sub ${AWS::StackName}/events-delayed
      AlarmDescription: Events of rooms cannot be sent. Read upkeep's log, then run podsteward doctor.
      Namespace: podsteward
      MetricName: DelayedEvents
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ForwarderFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasForwarders
    Properties:
      AlarmName: !Sub ${AWS::StackName}/forwarder-failing
      AlarmDescription: A gRPC forwarder is down, slow or refuses calls. Run podsteward status.
      Namespace: podsteward
      MetricName: FailingForwarders
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- Saved Logs Insights queries

  WhyRemovedQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Why was this pod removed?
      LogGroupNames: [!Ref ReaperLogs, !Ref RemoveExecutorLogs]
      QueryString: |
        fields @timestamp, message, namespace, policy, slot, result, detail, reasons.0.message, reasons.0, dry_run, cycle
        | filter pod = "POD" and message in ["reap pod", "pod outcome"]
        | sort @timestamp desc

  WhyStayedQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Why did this pod stay?
      LogGroupNames: [!Ref ReaperLogs, !Ref RemoveExecutorLogs]
      QueryString: |
        # The reaper logs the pods that it keeps only with LogLevel=Debug. `podsteward explain` works at any level.
        fields @timestamp, message, namespace, policy, verdict, result, detail, reasons.0.message, reasons.1.message, cycle
        | filter pod = "POD" and (verdict in ["spared", "protected", "held"] or result in ["skipped", "refused"] or dry_run = 1)
        | sort @timestamp desc

  FollowCycleQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Follow this cycle id
      LogGroupNames:
        - !Ref ReaperLogs
        - !Ref RemoveExecutorLogs
        - !If [HasRooms, !Ref HealthControllerLogs, !Ref "AWS::NoValue"]
        - !If [HasRooms, !Ref AddExecutorLogs, !Ref "AWS::NoValue"]
      QueryString: |
        fields @timestamp, function, level, message, policy, scheduler, operation, namespace, pod, result, error
        | filter cycle = "CYCLE"
        | sort @timestamp asc

  # ---- Dashboard

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}_${AWS::Region} # an account's regions share their dashboards
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "alarm", "width": 24, "height": 3, "properties": {
              "title": "Reaper", "alarms": [
                "${ReaperFailingAlarm.Arn}", "${ReaperStoppedAlarm.Arn}", "${RemoveDeadLettersAlarm.Arn}",
                "${LoopGuardAlarm.Arn}", "${MassMatchGuardAlarm.Arn}", "${PolicyDisabledAlarm.Arn}",
                "${PolicySkippedAlarm.Arn}", "${RemovalsRefusedAlarm.Arn}", "${OperationFailedAlarm.Arn}"]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Pods by verdict", "region": "${AWS::Region}", "stat": "Average", "period": 300, "metrics": [
                ["podsteward", "Pods", "Stack", "${AWS::StackName}", "Verdict", "remove"],
                ["podsteward", "Pods", "Stack", "${AWS::StackName}", "Verdict", "would-remove"],
                ["podsteward", "Pods", "Stack", "${AWS::StackName}", "Verdict", "held"],
                ["podsteward", "Pods", "Stack", "${AWS::StackName}", "Verdict", "protected"],
                ["podsteward", "Pods", "Stack", "${AWS::StackName}", "Verdict", "spared", {"yAxis": "right"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Reaper cycles and operations", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
                ["podsteward", "ScheduledCycles", "Stack", "${AWS::StackName}", "Controller", "reaper"],
                ["podsteward", "FailedCycles", "Stack", "${AWS::StackName}", "Controller", "reaper"],
                ["podsteward", "Operations", "Stack", "${AWS::StackName}", "Kind", "remove-pods"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Reaper cycle time", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
                ["podsteward", "CycleTime", "Stack", "${AWS::StackName}", "Controller", "reaper"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Guards, policies and dead letters", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
                ["podsteward", "GuardsTripped", "Stack", "${AWS::StackName}", "Guard", "loop"],
                ["podsteward", "GuardsTripped", "Stack", "${AWS::StackName}", "Guard", "mass-match"],
                ["podsteward", "DisabledPolicies", "Stack", "${AWS::StackName}"],
                ["podsteward", "SkippedPolicies", "Stack", "${AWS::StackName}"],
                ["podsteward", "RefusedPolicies", "Stack", "${AWS::StackName}"],
                ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${RemoveDeadLetterQueue.QueueName}"]]}},
            {"type": "log", "width": 8, "height": 6, "properties": {
              "title": "Removals", "region": "${AWS::Region}", "view": "table",
              "query": "SOURCE '${RemoveExecutorLogs}' | filter message = 'pod outcome' | stats count(*) by slot, result"}},
            {"type": "log", "width": 8, "height": 6, "properties": {
              "title": "Errors", "region": "${AWS::Region}", "view": "table",
              "query": "SOURCE '${ReaperLogs}' | SOURCE '${RemoveExecutorLogs}' | filter level = 'ERROR' | fields @timestamp, message, policy, why, error, cycle | sort @timestamp desc | limit 50"}}
            ${RoomWidgets}
            ${ForwarderWidgets}
          ]}
        - RoomWidgets: !If
            - HasRooms
            - !Sub |
              ,
              {"type": "alarm", "width": 24, "height": 3, "properties": {
                "title": "Rooms", "alarms": [
                  "${HealthFailingAlarm.Arn}", "${HealthStoppedAlarm.Arn}", "${AddDeadLettersAlarm.Arn}",
                  "${HeartbeatSilenceGuardAlarm.Arn}", "${SchedulerFailingAlarm.Arn}", "${RolloutStuckAlarm.Arn}",
                  "${NoReadyRoomsAlarm.Arn}", "${ApiFailingAlarm.Arn}", "${ApiThrottledAlarm.Arn}",
                  "${RoomsApiThrottledAlarm.Arn}", "${ManagementApiThrottledAlarm.Arn}", "${UpkeepFailingAlarm.Arn}",
                  "${EventsDelayedAlarm.Arn}"]}},
              {"type": "metric", "width": 8, "height": 6, "properties": {
                "title": "Rooms by status", "region": "${AWS::Region}", "stat": "Average", "period": 300, "metrics": [
                  ["podsteward", "Rooms", "Stack", "${AWS::StackName}", "Status", "ready"],
                  ["podsteward", "Rooms", "Stack", "${AWS::StackName}", "Status", "in-use"],
                  ["podsteward", "Rooms", "Stack", "${AWS::StackName}", "Status", "not-ready"],
                  ["podsteward", "Rooms", "Stack", "${AWS::StackName}", "Status", "terminating"],
                  ["podsteward", "Rooms", "Stack", "${AWS::StackName}", "Status", "dead"]]}},
              {"type": "metric", "width": 8, "height": 6, "properties": {
                "title": "Health cycles and operations", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
                  ["podsteward", "ScheduledCycles", "Stack", "${AWS::StackName}", "Controller", "health"],
                  ["podsteward", "FailedCycles", "Stack", "${AWS::StackName}", "Controller", "health"],
                  ["podsteward", "Operations", "Stack", "${AWS::StackName}", "Kind", "add-rooms"],
                  ["podsteward", "Operations", "Stack", "${AWS::StackName}", "Kind", "remove-rooms"]]}},
              {"type": "metric", "width": 8, "height": 6, "properties": {
                "title": "Health cycle time", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
                  ["podsteward", "CycleTime", "Stack", "${AWS::StackName}", "Controller", "health"]]}},
              {"type": "metric", "width": 8, "height": 6, "properties": {
                "title": "Schedulers in trouble, and dead letters", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
                  ["podsteward", "FailedSchedulers", "Stack", "${AWS::StackName}"],
                  ["podsteward", "StuckRollouts", "Stack", "${AWS::StackName}"],
                  ["podsteward", "SchedulersWithoutReadyRooms", "Stack", "${AWS::StackName}"],
                  ["podsteward", "GuardsTripped", "Stack", "${AWS::StackName}", "Guard", "heartbeat-silence"],
                  ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AddDeadLetterQueue.QueueName}"]]}},
              {"type": "metric", "width": 8, "height": 6, "properties": {
                "title": "Failures of the API and upkeep", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
                  ["AWS/ApiGateway", "5xx", "ApiId", "${HttpApi}"],
                  ["podsteward", "ThrottledRequests", "Stack", "${AWS::StackName}"],
                  ["AWS/Lambda", "Throttles", "FunctionName", "${RoomsApiFunction}"],
                  ["AWS/Lambda", "Throttles", "FunctionName", "${ManagementApiFunction}"],
                  ["AWS/Lambda", "AsyncEventsDropped", "FunctionName", "${UpkeepFunction}"]]}},
              {"type": "log", "width": 8, "height": 6, "properties": {
                "title": "New rooms", "region": "${AWS::Region}", "view": "table",
                "query": "SOURCE '${AddExecutorLogs}' | filter message = 'pod outcome' | stats count(*) by slot, result"}},
              {"type": "log", "width": 8, "height": 6, "properties": {
                "title": "Errors", "region": "${AWS::Region}", "view": "table",
                "query": "SOURCE '${HealthControllerLogs}' | SOURCE '${AddExecutorLogs}' | filter level = 'ERROR' | fields @timestamp, message, scheduler, error, cycle | sort @timestamp desc | limit 50"}}
            - ""
          ForwarderWidgets: !If
            - HasForwarders
            - !Sub |
              ,
              {"type": "alarm", "width": 24, "height": 2, "properties": {
                "title": "Forwarders", "alarms": ["${ForwarderFailingAlarm.Arn}"]}}
            - ""

Outputs:
  Version:
    Description: The release of podsteward that the stack runs
    Value: "0.5.0"
  ClusterName:
    Description: The cluster that this stack looks after
    Value: !Ref ClusterName
  DryRun:
    Description: While true, no pod is made or removed
    Value: !Ref DryRun
  TableName:
    Description: Documents, operations and history; kept when the stack is deleted
    Value: !Ref Table
  ReaperFunction:
    Description: Invoke it with {} to run a reaper cycle
    Value: !Ref ReaperFunction
  HealthControllerFunction:
    Condition: HasRooms
    Description: Invoke it with {} to run a health cycle
    Value: !Ref HealthControllerFunction
  AddExecutorFunction:
    Condition: HasRooms
    Description: Creates rooms
    Value: !Ref AddExecutorFunction
  RemoveExecutorFunction:
    Description: Removes pods
    Value: !Ref RemoveExecutorFunction
  NotifierFunction:
    Description: Sends notices and removals to channels
    Value: !Ref NotifierFunction
  RoomsApiFunction:
    Condition: HasRooms
    Description: Takes the pings and events of rooms
    Value: !Ref RoomsApiFunction
  ManagementApiFunction:
    Condition: HasRooms
    Description: Manages schedulers and allocates rooms
    Value: !Ref ManagementApiFunction
  UpkeepFunction:
    Condition: HasRooms
    Description: Releases expired allocations and keeps each scheduler's PDB
    Value: !Ref UpkeepFunction
  ForwarderFunction:
    Condition: HasForwarders
    Description: Sends gRPC to the schedulers' forwarders
    Value: !Ref ForwarderFunction
  ApiUrl:
    Condition: HasRooms
    Description: The base URL for game servers, matchmakers and operators
    Value: !GetAtt HttpApi.ApiEndpoint
  EventBusName:
    Description: Carries pods' notices and removals, and the events of rooms
    Value: !Ref EventBus
  AddQueueUrl:
    Condition: HasRooms
    Description: Add operations that wait for their executor
    Value: !Ref AddQueue
  RemoveQueueUrl:
    Description: Remove operations that wait for their executor
    Value: !Ref RemoveQueue
  AddQueueArn:
    Condition: HasRooms
    Description: The source of the add executor's event source mapping
    Value: !GetAtt AddQueue.Arn
  RemoveQueueArn:
    Description: The source of the remove executor's event source mapping
    Value: !GetAtt RemoveQueue.Arn
  ReaperScheduleName:
    Description: The schedule that starts the reaper
    Value: !Ref ReaperFunctionTick # SAM names it after the function and its event
  HealthScheduleName:
    Condition: HasRooms
    Description: The schedule that starts the health controller
    Value: !Ref HealthControllerFunctionTick
  AddDeadLetterQueueUrl:
    Condition: HasRooms
    Description: Add operations that kept failing
    Value: !Ref AddDeadLetterQueue
  RemoveDeadLetterQueueUrl:
    Description: Remove operations that kept failing
    Value: !Ref RemoveDeadLetterQueue
  AlarmTopicArn:
    Description: Subscribe to it to hear of every alarm
    Value: !Ref AlarmTopic
  StoppedAfterMinutes:
    Description: After this long without a scheduled cycle, cycles count as stopped
    Value: !Ref StoppedAfterMinutes
  DashboardUrl:
    Description: The stack's CloudWatch dashboard
    Value: !Sub https://console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards:name=${Dashboard}
