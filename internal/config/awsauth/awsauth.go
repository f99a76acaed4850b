// Package awsauth signs logins to MSK and RDS with credentials from AWS's default chain, looked up afresh each time.
package awsauth

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

const lookupTimeout = 10 * time.Second

// MSKToken returns a token for SASL OAUTHBEARER. An empty region means the one in AWS's own settings.
func MSKToken(ctx context.Context, region string) (config.Secret, error) {
	return sign(ctx, region, func(ctx context.Context, settings aws.Config) (string, error) {
		token, _, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, settings.Region, settings.Credentials)
		return token, err
	})
}

// RDSToken returns a password for a user at host:port. An empty region means the one in AWS's own settings.
func RDSToken(ctx context.Context, region, endpoint, user string) (config.Secret, error) {
	return sign(ctx, region, func(ctx context.Context, settings aws.Config) (string, error) {
		return auth.BuildAuthToken(ctx, endpoint, settings.Region, user, settings.Credentials)
	})
}

func sign(ctx context.Context, region string, makeToken func(context.Context, aws.Config) (string, error)) (config.Secret, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	settings, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(region))
	if err != nil {
		return "", fmt.Errorf("read AWS's settings: %w", err)
	}
	if settings.Region == "" {
		return "", event.Mistakef("no AWS region is known: set aws_region or AWS_REGION")
	}
	token, err := makeToken(ctx, settings)
	if err != nil {
		return "", fmt.Errorf("find AWS credentials: %w", err)
	}
	return config.Secret(token), nil
}
