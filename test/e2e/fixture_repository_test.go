package e2e

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(bed.Root(t), path))
	bed.Must(t, err)
	return string(content)
}

func decodeYAML[V any](t *testing.T, text string) (documents []V) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document V
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		bed.Must(t, err)
		documents = append(documents, document)
	}
}
