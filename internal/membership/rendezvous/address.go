package rendezvous

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// address is where a TCP store is.
type address struct {
	host   string // a name or an IP address, without brackets
	port   int
	origin string // the setting that gave the host
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

const maxHostBytes = 254

var (
	// notInHost matches spaces, and what marks a URL, a list or a variable that nobody expanded.
	notInHost = regexp.MustCompile(`[\pZ\pC/\\@,\[\]${}()<>"']`)
	// notAName matches a port, an empty label, or a mistyped IPv4 address.
	notAName = regexp.MustCompile(`:|^\.|\.\.|^\d+(\.\d+){3}$`)
	upper    = regexp.MustCompile(`[A-Z]+`)
)

// ParseHost refuses only what is plainly no host, since a hosts file or a container's
// resolver knows names that DNS would not allow.
func ParseHost(host string) (string, error) {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	ip, err := netip.ParseAddr(host)
	switch {
	case host == "" || len(host) > maxHostBytes || notInHost.MatchString(host) || err != nil && notAName.MatchString(host):
		return "", errors.New("want a host name or an IP address, with no port or scheme")
	case err == nil:
		return ip.Unmap().String(), nil
	}
	// Resolvers ignore the case of ASCII letters only.
	return upper.ReplaceAllStringFunc(host, strings.ToLower), nil
}

func parseAddress(host, port setting) (a address, err error) {
	a.origin = host.name
	if a.host, err = ParseHost(host.value); err != nil {
		return a, fmt.Errorf("%v: %w", host, err)
	}
	a.port, err = port.integer(1, 65535)
	return a, err
}

// envAddress returns the zero address if the environment gives none.
func envAddress(env environment, l *launcher) (address, error) {
	host, port := env.first("MASTER_ADDR"), env.first("MASTER_PORT")
	if l == slurm && !host.isSet() {
		var err error
		if host, err = slurmFirstHost(env); err != nil {
			return address{}, err
		}
	}
	if l == slurm && !port.isSet() {
		derived, err := slurmPort(env)
		if err != nil {
			return address{}, err
		}
		port.value = strconv.Itoa(derived)
	}
	switch {
	case host.isSet():
		return parseAddress(host, port)
	case port.isSet():
		return address{}, fmt.Errorf("MASTER_ADDR is not set, although %v is", port)
	}
	return address{}, nil
}

// initMethod is a parsed Config.InitMethod. For env:// it has neither address nor path.
type initMethod struct {
	address address
	path    string
	position
}

func parseInitMethod(text string) (m initMethod, err error) {
	if text = strings.TrimSpace(text); text == "" {
		return m, nil
	}
	if err := m.parse(text); err != nil {
		return m, fmt.Errorf("%v: %w", setting{"Config.InitMethod", text}, err)
	}
	return m, nil
}

// escapedZone matches the start of an IPv6 zone as a URL writes it. A zone of digits is an interface's index.
var escapedZone = regexp.MustCompile(`%25(\pL)`)

// parse does not use [url.Parse], which refuses IPv6 without brackets and a
// path with a percent sign.
func (m *initMethod) parse(text string) (err error) {
	text, query, _ := strings.Cut(text, "?")
	scheme, rest, found := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); {
	case found && scheme == "env" && rest == "":
	case found && scheme == "tcp":
		rest = strings.TrimSuffix(rest, "/")
		colon := strings.LastIndex(rest, ":")
		if colon < 0 || strings.HasSuffix(rest, "]") {
			return errors.New("the port is missing")
		}
		host := escapedZone.ReplaceAllString(rest[:colon], "%$1")
		m.address, err = parseAddress(setting{"host", host}, setting{"port", rest[colon+1:]})
		m.address.origin = "Config.InitMethod"
	case found && scheme == "file":
		if m.path = rest; !strings.HasPrefix(rest, "/") || strings.HasSuffix(rest, "/") {
			return errors.New("want the absolute path of a file, as in file:///shared/job")
		}
		if decoded, err := url.PathUnescape(rest); err == nil {
			m.path = decoded
		}
	default:
		return errors.New("want env://, tcp://HOST:PORT or file:///PATH")
	}
	if err != nil {
		return err
	}
	return m.parseQuery(query)
}

func (m *initMethod) parseQuery(query string) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return err
	}
	settings := map[string]*setting{"rank": &m.rank, "world_size": &m.size}
	for name, given := range values {
		if settings[name] == nil || len(given) > 1 {
			return fmt.Errorf("unexpected %q: the query takes rank and world_size, once each", name)
		}
		*settings[name] = setting{"Config.InitMethod's " + name, strings.TrimSpace(given[0])}
	}
	return nil
}
