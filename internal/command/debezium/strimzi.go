package debezium

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

const (
	connectorKind = "KafkaConnector"
	workerKind    = "KafkaConnect"
	// secretsFolder is where the config expects each Kubernetes Secret with certificates to be mounted.
	secretsFolder = "/etc/outbox-relay/secrets"
)

// manifest is what matters of a KafkaConnector or a KafkaConnect.
type manifest struct {
	Metadata struct{ Name string }
	Spec     struct {
		Class            string
		Config           map[string]*string
		BootstrapServers string `yaml:"bootstrapServers"`
		TLS              *struct {
			TrustedCertificates []secretFiles `yaml:"trustedCertificates"`
		}
		Authentication authentication
	}
}

type authentication struct {
	Type, Username    string
	PasswordSecret    secretFiles `yaml:"passwordSecret"`
	CertificateAndKey secretFiles `yaml:"certificateAndKey"`
	ClientID          string      `yaml:"clientId"`
	ClientSecret      secretFiles `yaml:"clientSecret"`
	TokenEndpointURI  string      `yaml:"tokenEndpointUri"`
	Scope             string
}

// secretFiles names entries of a Kubernetes Secret.
type secretFiles struct {
	SecretName                 string `yaml:"secretName"`
	Certificate, Key, Password string
}

func (s secretFiles) path(entry string) string { return path.Join(secretsFolder, s.SecretName, entry) }

func (s secretFiles) reference(entry string) string {
	return "${secrets:" + s.SecretName + ":" + entry + "}"
}

// parseStrimzi returns the settings that Strimzi's operator makes of the one resource of a kind.
func parseStrimzi(content []byte, kind string) (map[string]string, error) {
	var found []*yaml.Node
	for root, err := range config.Documents(content) {
		if err != nil {
			return nil, err
		}
		if hasMember(root.Content, "kind", kind) {
			found = append(found, root)
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("holds %d resources of kind %s: give a file with exactly one", len(found), kind)
	}
	var resource manifest
	if err := found[0].Decode(&resource); err != nil {
		line, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:\n  "), ":")
		return nil, fmt.Errorf("the %s is malformed at %s: look for a repeated key, or a list or map where one value belongs", kind, line)
	}
	return resource.settings(kind), nil
}

func hasMember(members []*yaml.Node, name, value string) bool {
	for i := 0; i+1 < len(members); i += 2 {
		if members[i].Value == name && members[i+1].Value == value {
			return true
		}
	}
	return false
}

func (m manifest) settings(kind string) map[string]string {
	values := map[string]string{"name": m.Metadata.Name, "connector.class": m.Spec.Class}
	if kind == workerKind {
		values = m.workerSettings()
	}
	for key, value := range m.Spec.Config {
		if value != nil {
			values[key] = strings.TrimSpace(*value)
		}
	}
	return values
}

func (m manifest) workerSettings() map[string]string {
	const providers = "config.providers."
	values := map[string]string{
		"bootstrap.servers": m.Spec.BootstrapServers, "key.converter": "JsonConverter", "value.converter": "JsonConverter",
		providers + "strimzienv.class": "EnvVarConfigProvider", providers + "strimzifile.class": "FileConfigProvider",
		providers + "strimzidir.class": "DirectoryConfigProvider",
	}
	maps.Copy(values, m.Spec.Authentication.settings())
	protocol := "PLAINTEXT"
	if m.Spec.TLS != nil {
		protocol = "SSL"
		for _, trusted := range m.Spec.TLS.TrustedCertificates[:min(1, len(m.Spec.TLS.TrustedCertificates))] {
			values["ssl.truststore.type"], values["ssl.truststore.location"] = "PEM", trusted.path(cmp.Or(trusted.Certificate, "ca.crt"))
		}
	}
	if values["sasl.mechanism"] != "" {
		protocol = "SASL_" + protocol
	}
	values["security.protocol"] = protocol
	return values
}

func (a authentication) settings() map[string]string {
	switch a.Type {
	case "":
		return nil
	case "tls":
		files := a.CertificateAndKey
		return map[string]string{
			"ssl.keystore.type":              "PEM",
			"ssl.keystore.certificate.chain": "${dir:" + files.path("") + ":" + files.Certificate + "}",
			"ssl.keystore.key":               "${dir:" + files.path("") + ":" + files.Key + "}",
		}
	case "oauth":
		return map[string]string{
			"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": a.TokenEndpointURI,
			"sasl.jaas.config": fmt.Sprintf("clientId=%q clientSecret=%q scope=%q", a.ClientID, a.ClientSecret.reference(a.ClientSecret.Key), a.Scope),
		}
	}
	return map[string]string{
		"sasl.mechanism":   a.Type,
		"sasl.jaas.config": fmt.Sprintf("username=%q password=%q", a.Username, a.PasswordSecret.reference(a.PasswordSecret.Password)),
	}
}
