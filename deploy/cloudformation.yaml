AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  One sqsflow queue with its dead-letter queue and results bucket, encrypted and
  TLS only, with a policy for each role and alarms.

Parameters:
  QueueName:
    Type: String
    Description: The queue's name, without .fifo. The dead-letter queue adds -dlq.
    AllowedPattern: "[A-Za-z0-9_-]{1,71}"
  QueueType:
    Type: String
    Description: fifo keeps the order within a message group, and adds .fifo to both names.
    AllowedValues: [standard, fifo]
    Default: standard
  ResultDays:
    Type: Number
    Description: >-
      Days until results and evidence expire; 0 keeps them. A job whose result and
      history are both gone runs again when it is sent again.
    MinValue: 0
    Default: 0
  CacheDays:
    Type: Number
    Description: Days until a cache entry is removed. Keep it above the longest cache_ttl.
    MinValue: 1
    Default: 90
  InputBucket:
    Type: String
    Description: >-
      Optional. A bucket in this account that steps may read, and that may send its
      event notifications to a standard queue.
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
    Default: ""
  NotifyQueueArn:
    Type: String
    Description: Optional. The queue that a pipeline's notify field names.
    AllowedPattern: "(arn:[a-z-]+:sqs:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_.-]+)?"
    Default: ""
  AlarmTopicArn:
    Type: String
    Description: Optional. The SNS topic that is notified of alarms and recoveries.
    AllowedPattern: "(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?"
    Default: ""
  MaxAgeSeconds:
    Type: Number
    Description: A message stays queued while its job runs, so set this above the longest job.
    MinValue: 60
    Default: 3600
  MaxVisible:
    Type: Number
    Description: The most messages that may wait without an alarm.
    MinValue: 1
    Default: 10000
  MaxInFlight:
    Type: Number
    Description: The most messages that may be held without an alarm. SQS stops at about 120,000.
    MinValue: 1
    Default: 100000

Conditions:
  IsFifo: !Equals [!Ref QueueType, fifo]
  ResultsExpire: !Not [!Equals [!Ref ResultDays, "0"]]
  HasInputBucket: !Not [!Equals [!Ref InputBucket, ""]]
  HasNotifyQueue: !Not [!Equals [!Ref NotifyQueueArn, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Resources:
  # Whatever holds data outlives the stack, and so does the key that decrypts it.
  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: !Sub sqsflow messages and results of ${QueueName}
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: DeferToIam
            Effect: Allow
            Principal:
              AWS: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:root
            Action: kms:*
            Resource: "*"
          - !If
            - HasInputBucket
            - Sid: EncryptBucketEvents
              Effect: Allow
              Principal: {Service: s3.amazonaws.com}
              Action: [kms:GenerateDataKey, kms:Decrypt]
              Resource: "*"
              Condition:
                StringEquals:
                  aws:SourceAccount: !Ref AWS::AccountId
            - !Ref AWS::NoValue

  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !If [IsFifo, !Sub "${QueueName}.fifo", !Ref QueueName]
      FifoQueue: !If [IsFifo, true, !Ref AWS::NoValue]
      DeduplicationScope: !If [IsFifo, messageGroup, !Ref AWS::NoValue]
      FifoThroughputLimit: !If [IsFifo, perMessageGroupId, !Ref AWS::NoValue]
      KmsMasterKeyId: !GetAtt Key.Arn
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        # sqsflow dead-letters failed jobs itself. Restarts and scale-ins spend
        # receives, so a low count would dead-letter healthy ones.
        maxReceiveCount: 1000

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !If [IsFifo, !Sub "${QueueName}-dlq.fifo", !Sub "${QueueName}-dlq"]
      FifoQueue: !If [IsFifo, true, !Ref AWS::NoValue]
      DeduplicationScope: !If [IsFifo, messageGroup, !Ref AWS::NoValue]
      FifoThroughputLimit: !If [IsFifo, perMessageGroupId, !Ref AWS::NoValue]
      KmsMasterKeyId: !GetAtt Key.Arn
      MessageRetentionPeriod: 1209600

  QueueAccess:
    Type: AWS::SQS::QueueInlinePolicy
    Properties:
      Queue: !Ref Queue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: {aws:SecureTransport: "false"}
          - !If
            - HasInputBucket
            - Sid: BucketEvents
              Effect: Allow
              Principal: {Service: s3.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                ArnEquals:
                  aws:SourceArn: !Sub arn:${AWS::Partition}:s3:::${InputBucket}
                StringEquals:
                  aws:SourceAccount: !Ref AWS::AccountId
            - !Ref AWS::NoValue

  DeadLetterQueueAccess:
    Type: AWS::SQS::QueueInlinePolicy
    Properties:
      Queue: !Ref DeadLetterQueue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault:
              SSEAlgorithm: aws:kms
              KMSMasterKeyID: !GetAtt Key.Arn
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Id: ExpireCache
            Status: Enabled
            Prefix: jobs/.sqsflow/cache/
            ExpirationInDays: !Ref CacheDays
          - !If
            - ResultsExpire
            - Id: ExpireResults
              Status: Enabled
              ExpirationInDays: !Ref ResultDays
            - !Ref AWS::NoValue

  BucketAccess:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource:
              - !GetAtt Bucket.Arn
              - !Sub ${Bucket.Arn}/*
            Condition:
              Bool: {aws:SecureTransport: "false"}

  # Each policy that reads results has s3:ListBucket, since without it S3
  # answers 403 for an object that does not exist yet.
  ProducerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Send jobs and read their results.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:GetQueueAttributes, sqs:SendMessage]
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [s3:GetObject]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [kms:GenerateDataKey, kms:Decrypt]
            Resource: !GetAtt Key.Arn
            Condition:
              StringEquals:
                kms:ViaService:
                  - !Sub sqs.${AWS::Region}.amazonaws.com
                  - !Sub s3.${AWS::Region}.amazonaws.com

  ConsumerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Run bridges and workers.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - sqs:GetQueueUrl
              - sqs:GetQueueAttributes
              - sqs:ReceiveMessage
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:GetQueueAttributes, sqs:SendMessage]
            Resource:
              - !GetAtt DeadLetterQueue.Arn
              - !If [HasNotifyQueue, !Ref NotifyQueueArn, !Ref AWS::NoValue]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource:
              - !GetAtt Bucket.Arn
              - !If [HasInputBucket, !Sub "arn:${AWS::Partition}:s3:::${InputBucket}", !Ref AWS::NoValue]
          - !If
            - HasInputBucket
            - Effect: Allow
              Action: [s3:GetObject, s3:GetObjectVersion]
              Resource: !Sub arn:${AWS::Partition}:s3:::${InputBucket}/*
            - !Ref AWS::NoValue
          - Effect: Allow
            Action: [kms:GenerateDataKey, kms:Decrypt]
            Resource: !GetAtt Key.Arn
            Condition:
              StringEquals:
                kms:ViaService:
                  - !Sub sqs.${AWS::Region}.amazonaws.com
                  - !Sub s3.${AWS::Region}.amazonaws.com

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Pause queues, inspect and rerun jobs, and list and redrive dead-letter messages.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:GetQueueAttributes]
            Resource:
              - !GetAtt Queue.Arn
              - !GetAtt DeadLetterQueue.Arn
              - !If [HasNotifyQueue, !Ref NotifyQueueArn, !Ref AWS::NoValue]
          - Effect: Allow
            Action: [sqs:SendMessage]
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [sqs:ReceiveMessage, sqs:ChangeMessageVisibility, sqs:DeleteMessage]
            Resource: !GetAtt DeadLetterQueue.Arn
          # Only sqsflow delete needs these two statements.
          - Effect: Allow
            Action: [s3:DeleteObject, s3:DeleteObjectVersion]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: [s3:ListBucketVersions]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [kms:GenerateDataKey, kms:Decrypt]
            Resource: !GetAtt Key.Arn
            Condition:
              StringEquals:
                kms:ViaService:
                  - !Sub sqs.${AWS::Region}.amazonaws.com
                  - !Sub s3.${AWS::Region}.amazonaws.com

  # This stack creates everything, so here setup only confirms that it exists.
  # The policy is also the pattern for accounts that rely on setup alone.
  SetupPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Create the queues and the bucket with sqsflow setup.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:GetQueueAttributes, sqs:CreateQueue]
            Resource:
              - !GetAtt Queue.Arn
              - !GetAtt DeadLetterQueue.Arn
              - !If [HasNotifyQueue, !Ref NotifyQueueArn, !Ref AWS::NoValue]
          # To raise a FIFO queue's maxReceiveCount.
          - Effect: Allow
            Action: [sqs:SetQueueAttributes]
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [s3:ListBucket, s3:CreateBucket]
            Resource: !GetAtt Bucket.Arn

  # SQS stops reporting on an idle queue, so missing data never breaches.
  AgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message has waited or run for too long. Start with sqsflow status.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - Name: QueueName
          Value: !GetAtt Queue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref MaxAgeSeconds
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  VisibleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Messages are piling up. The bridges are full, paused or down.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt Queue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref MaxVisible
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  InFlightAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Held messages are near the limit at which SQS silently stops delivering.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesNotVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt Queue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref MaxInFlight
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The dead-letter queue has messages, which expire after 14 days. Run sqsflow dlq list.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadLetterQueue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  QueueUrl:
    Description: The value for queues[].name in sqsflow.yaml.
    Value: !Ref Queue
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
  Results:
    Description: The value for results in sqsflow.yaml.
    Value: !Sub s3://${Bucket}/jobs
  KeyArn:
    Value: !GetAtt Key.Arn
  ProducerPolicyArn:
    Value: !Ref ProducerPolicy
  ConsumerPolicyArn:
    Value: !Ref ConsumerPolicy
  OperatorPolicyArn:
    Value: !Ref OperatorPolicy
  SetupPolicyArn:
    Value: !Ref SetupPolicy
