package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// These are torchrun's.
const (
	defaultPort     = 29500
	defaultC10dPort = 29400
)

// rdzvFlags are the flags that decide together how the nodes find each other.
type rdzvFlags struct {
	isC10d   bool
	host     string
	port     *int
	nodeRank *int
}

func (r *rdzvFlags) setNodeRank(text string) error {
	rank, err := flagvalue.ParseInt(text)
	if r.nodeRank = &rank; rank < 0 {
		return errors.New("--node-rank must be 0 or more")
	}
	return err
}

func (r *rdzvFlags) setBackend(text string) error {
	if r.isC10d = strings.EqualFold(text, "c10d"); !r.isC10d && !strings.EqualFold(text, "static") {
		return errors.New("write c10d, with one of the nodes as --rdzv-endpoint, or static; other backends need torchrun")
	}
	return nil
}

func (r *rdzvFlags) setEndpoint(text string) error {
	if host, err := parseHost(text); err == nil {
		r.host, r.port = host, nil
		return nil
	}
	host, digits, _ := net.SplitHostPort(text) // a failure leaves both empty
	host, hostErr := rendezvous.ParseHost(host)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if hostErr != nil || portErr != nil {
		return errors.New("want HOST or HOST:PORT, with a port up to 65535 and no scheme")
	}
	r.host, r.port = host, new(int(number))
	return nil
}

// parseHost lets an empty host stand for the default.
func parseHost(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err == nil {
		return "", errors.New("want a host alone; the port goes in --master-port")
	} else if text == "" {
		return "", nil
	}
	return rendezvous.ParseHost(text)
}

// apply follows torchrun: the endpoint beats --master-addr, and under c10d it also beats --node-rank.
func (r *rdzvFlags) apply(s *Spec) error {
	if r.nodeRank != nil {
		s.NodeRank = *r.nodeRank
	}
	if r.isC10d && (r.host != "" || r.nodeRank == nil) {
		s.NodeRank = anyNodeRank
	}
	switch {
	case r.isC10d && s.Nodes == 1:
		s.NodeRank = max(s.NodeRank, 0) // with nobody to meet, it leaves the endpoint to other jobs
	case r.host == "":
	case r.port != nil && *r.port == 0 && s.Nodes > 1:
		return errors.New("with port 0 in --rdzv-endpoint the other nodes cannot find the store: name a port")
	case r.port != nil:
		s.MasterAddr, s.MasterPort = r.host, *r.port
	case r.isC10d:
		s.MasterAddr, s.MasterPort = r.host, defaultC10dPort
	default:
		s.MasterAddr = r.host
	}
	if s.Nodes > 1 {
		s.MasterPort = cmp.Or(s.MasterPort, defaultPort)
	}
	return nil
}

// needlessRdzvConf tunes what a job of a fixed size on our store does not have.
var needlessRdzvConf = []string{
	"last_call_timeout", "close_timeout", "heartbeat_timeout", "keep_alive_interval", "keep_alive_max_attempt", "use_libuv",
}

func (s *Spec) setRdzvConf(text string) error {
	for _, item := range flagvalue.List(text) {
		key, value, _ := strings.Cut(strings.ToLower(item), "=")
		if err := s.setRdzvKey(strings.TrimSpace(key), strings.TrimSpace(value)); err != nil {
			return fmt.Errorf("%.100s: %w", item, err)
		}
	}
	return nil
}

func (s *Spec) setRdzvKey(key, value string) (err error) {
	switch {
	case key == "timeout", key == "join_timeout":
		s.NodeTimeout, err = flagvalue.ParseDuration(value)
	case key == "read_timeout":
		// Under torchrun it also bounds the wait for the store to come up.
		timeout, err := flagvalue.ParseDuration(value)
		s.NodeTimeout = max(s.NodeTimeout, timeout)
		return err
	case key == "is_host":
		s.isHost = new(slices.Contains([]string{"1", "true", "t", "yes", "y"}, value))
		if !*s.isHost && !slices.Contains([]string{"0", "false", "f", "no", "n"}, value) {
			return errors.New("want 1 or 0")
		}
	case key == "store_type" && value != "tcp":
		return errors.New("leave it out, and name one of the nodes in --rdzv-endpoint; a file needs torchrun")
	case key != "store_type" && !slices.Contains(needlessRdzvConf, key):
		return errors.New("want KEY=VALUE with a key of torchrun's, such as timeout, join_timeout or is_host")
	}
	return err
}
