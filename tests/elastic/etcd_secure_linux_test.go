package elastic

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// requirePassword returns the settings of a user who may touch only our keys, and counts that user's logins.
func (c *cluster) requirePassword(logins *atomic.Int32) clientv3.Config {
	for _, command := range []string{
		"user add root:secret", "user grant-role root root", "role add job",
		"role grant-permission job --prefix readwrite goc10d-elastic/", "user add job:password", "user grant-role job job", "auth enable",
	} {
		_, err := c.control(strings.Fields(command)...)
		require.NoError(c.t, err, command)
	}
	count := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if strings.HasSuffix(method, "/Authenticate") {
			logins.Add(1)
		}
		return invoke(ctx, method, in, out, conn, opts...)
	}
	return clientv3.Config{Username: "job", Password: "password", DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)}}
}

func TestWithAPassword(t *testing.T) {
	var logins atomic.Int32
	c := newCluster(t, "127.0.0.1", onThisHost)
	cfg := c.requirePassword(&logins)
	_, admin := c.open(t, clientv3.Config{Username: "root", Password: "secret"}, "job")

	const members, ttl = 4, 3 * time.Second
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	for i := range members {
		registry, _ := c.open(t, cfg, "job")
		_, err := registry.KeepAlive(ctx, strconv.Itoa(i), ttl)
		require.NoError(t, err)
		watching.Go(func() { assert.ErrorIs(t, registry.WaitExpired(ctx, strconv.Itoa(i)), context.Canceled, "lease %d", i) })
	}

	// A member logs in for its client, for its watches, and for its stream to each member of etcd.
	// A slow machine may make it open some again. A login for each renewal would come to about 200.
	time.Sleep(2 * ttl)
	healthy := logins.Load()
	t.Log(healthy, "logins while all was well")
	assert.LessOrEqual(t, int(healthy), 2*members*(2+len(c.members)))

	c.freeze(admin, "leader")
	time.Sleep(2 * ttl)
	t.Log(logins.Load()-healthy, "logins with a frozen leader")
	assert.LessOrEqual(t, int(logins.Load()-healthy), members*3*len(c.members))
}

func TestRegistryWithAPassword(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "127.0.0.1", onThisHost)
	c.testRegistry(t, c.requirePassword(new(atomic.Int32)))
}

// selfSigned writes a certificate that serves as the authority, the servers' and the clients'.
func selfSigned(t *testing.T) (certFile, keyFile string, _ *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = "job"
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	certFile, keyFile = t.TempDir()+"/cert.pem", t.TempDir()+"/key.pem"
	require.NoError(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return certFile, keyFile, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

func TestRegistryWithTLS(t *testing.T) {
	t.Parallel()
	cert, key, trusted := selfSigned(t)
	c := planCluster(t, "https", "127.0.0.1", onThisHost)
	c.credentials = []string{"--cacert=" + cert, "--cert=" + cert, "--key=" + key}
	for i := range c.flags {
		c.flags[i] = append(c.flags[i], "--cert-file="+cert, "--key-file="+key, "--trusted-ca-file="+cert, "--client-cert-auth")
	}
	c.restore()
	c.testRegistry(t, clientv3.Config{TLS: trusted})

	_, _, other := selfSigned(t)
	registry, _ := c.open(t, clientv3.Config{TLS: other}, "job")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := registry.KeepAlive(ctx, "lease", time.Second)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "certificate signed by unknown authority")
}
