package debezium

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

func (im *importer) postgres() {
	c := im.connector
	// Unlike a connector's name, a slot's is unique on its server and always legal for a relay.
	slot := im.value(c.or("slot.name", "debezium"))
	im.out.set("name", text(slot))
	db := c.under("database.")
	login, password := im.urlPart(im.required(db, "user")), db.get("password")
	passwordFile, inFile := im.fileOf(password)
	if password != "" && !inFile {
		login += ":" + im.urlPart(password)
	}
	host := im.value(im.required(db, "hostname"))
	if strings.Contains(host, ":") && !strings.ContainsAny(host, "$[,.") {
		host = "[" + host + "]"
	}
	port := im.value(db.or("port", "5432"))
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && !reference.MatchString(port) {
		im.refuse("database.port is %s: write a port's number", port)
	}
	im.out.set("postgres.url", text("postgres://"+login+"@"+host+":"+port+"/"+im.urlPart(im.required(db, "dbname"))+im.urlOptions()))
	im.out.setText("postgres.password_file", passwordFile, "")
	im.out.set("postgres.slot", text(slot), "The relay goes on from where the connector left this slot.")
	// Debezium puts the name into SQL without quotes, so Postgres has it in lower case.
	publication := im.portable(c.or("publication.name", "dbz_publication"), strings.ToLower)
	im.out.set("postgres.publication", text(publication))
}

func (im *importer) required(s settings, key string) string {
	if s.get(key) == "" {
		im.refuse("%s is missing: add it", s.name(key))
	}
	return s.get(key)
}

func (im *importer) urlOptions() string {
	db := layers{im.connector.under("database."), im.connector.under("driver.")}
	var options []string
	for _, key := range []string{"sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword"} {
		value := db.get(key)
		if key == "sslmode" {
			value = im.portable(value, strings.ToLower)
		}
		if value != "" {
			options = append(options, key+"="+strings.ReplaceAll(im.urlPart(value), "%2F", "/"))
		}
	}
	if key := db.get("sslkey"); key != "" && !strings.HasSuffix(key, ".pem") {
		im.note("%s must be PEM for the relay. Convert a DER key with: openssl pkey -inform DER -in KEY -out KEY.pem", db.name("sslkey"))
	}
	switch simpleName(db.get("sslfactory")) {
	case "", "LibPQFactory", "NonValidatingFactory":
	case "DefaultJavaSSLFactory":
		im.note("%s trusted the JVM's certificates. The relay trusts the system's, unless postgres.url has sslrootcert.", db.name("sslfactory"))
	default:
		im.refuse("%s is Java code: remove it, and set database.sslmode and database.sslrootcert", db.name("sslfactory"))
	}
	for _, key := range []string{"socketFactory", "authenticationPluginClassName", "wrapperPlugins"} {
		if db.get(key) != "" {
			im.refuse("%s is Java code: remove it, then log in by password, through a proxy, or with postgres.auth aws-rds-iam", db.name(key))
		}
	}
	return strings.TrimSuffix("?"+strings.Join(options, "&"), "?")
}

func (im *importer) source() {
	switch mode := im.connector.choice("snapshot.mode", "initial"); mode {
	case "initial", "always", "when_needed", "exported":
		im.out.set("source.backfill", text(config.BackfillAll),
			"As snapshot.mode "+mode+": if there is no slot to take over, the rows already in the table are published.")
	case "initial_only":
		im.refuse("snapshot.mode is initial_only, so the connector does not stream and has no slot: remove it to relay the table from now on")
	default:
		im.note("snapshot.mode is %s. If the slot is missing and the table has rows, the relay stops, where Debezium skips them; "+
			"to skip them, set source.backfill to none.", mode)
	}
}

var plainTable = regexp.MustCompile(`^\^?([\pL\pN_ -]+)(?:\\?\.|\[\.\])([\pL\pN_ -]+)\$?$`)

// table finds the one table in table.include.list, whose entries are regular expressions.
func (im *importer) table() (table config.TableName) {
	signals := im.connector.list("signal.data.collection")
	entries := slices.DeleteFunc(im.connector.list("table.include.list"), func(entry string) bool {
		return slices.Contains(signals, strings.ReplaceAll(entry, `\`, ""))
	})
	const fix = "a relay serves one table, so import a copy of the file for each, with table.include.list set to schema.table " +
		"(the parent, if it is partitioned) and its own slot.name"
	switch {
	case len(entries) == 0:
		im.refuse("table.include.list is not set, so the connector captures every table: %s", fix)
	case len(entries) > 1:
		im.refuse("table.include.list names several tables: %s", fix)
	case !plainTable.MatchString(strings.ReplaceAll(entries[0], `"`, "")):
		im.refuse("table.include.list is %s, which can match several tables: %s", entries[0], fix)
	default:
		parts := plainTable.FindStringSubmatch(strings.ReplaceAll(entries[0], `"`, ""))
		table = config.TableName{Schema: parts[1], Name: parts[2]}
	}
	return table
}
