package e2e

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

// manualPages returns the paths of the Markdown pages, from the top of the repository.
func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.md"} {
		found, err := fs.Glob(os.DirFS(bed.Root(t)), pattern)
		bed.Must(t, err)
		pages = append(pages, found...)
	}
	return pages
}

// section is a heading of a page, with what follows it up to the next heading of any level.
type section struct {
	heading, prose string
	// blocks holds the code blocks by their language.
	blocks map[string][]string
}

func sectionsOf(t *testing.T, page string) []*section {
	t.Helper()
	var sections []*section
	for i, part := range strings.Split(repositoryFile(t, page), "```") {
		if i%2 == 1 {
			language, code, _ := strings.Cut(part, "\n")
			last := sections[len(sections)-1]
			last.blocks[language] = append(last.blocks[language], code)
			continue
		}
		for line := range strings.Lines(part) {
			if strings.HasPrefix(line, "#") {
				sections = append(sections, &section{heading: strings.Trim(line, "# \n"), blocks: map[string][]string{}})
			} else {
				sections[len(sections)-1].prose += line
			}
		}
	}
	return sections
}

func sectionOf(t *testing.T, page, heading string) *section {
	t.Helper()
	sections := sectionsOf(t, page)
	i := slices.IndexFunc(sections, func(s *section) bool { return s.heading == heading })
	if i < 0 {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	return sections[i]
}

// example returns the last code block in a language under a heading.
func example(t *testing.T, page, heading, language string) string {
	t.Helper()
	blocks := sectionOf(t, page, heading).blocks[language]
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block under %q", page, language, heading)
	}
	return blocks[len(blocks)-1]
}

// captures returns what the first group of an expression takes, for each match.
func captures(expression, text string) (found []string) {
	for _, match := range regexp.MustCompile(expression).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
