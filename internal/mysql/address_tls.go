package mysql

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

// take removes one of the options that the driver would send to the server as a variable.
func take(cfg *driver.Config, option string) string {
	value := cfg.Params[option]
	delete(cfg.Params, option)
	return value
}

// configureTLS reads the options of the server's own client, and has that client's defaults.
func configureTLS(cfg *driver.Config) error {
	mode := strings.ToUpper(take(cfg, "ssl-mode"))
	authority := take(cfg, "ssl-ca")
	certificate := take(cfg, "ssl-cert")
	key := take(cfg, "ssl-key")
	if cfg.TLSConfig != "" { // the driver's own option
		if mode+authority+certificate+key != "" {
			return errors.New("the option tls cannot be combined with ssl-mode, ssl-ca, ssl-cert or ssl-key; use ssl-mode in its place")
		}
		return nil
	}
	switch {
	case mode != "":
	case authority != "":
		mode = "VERIFY_CA"
	case cfg.Net == "unix":
		mode = "DISABLED"
	default:
		mode = "PREFERRED"
	}
	settings := &tls.Config{InsecureSkipVerify: mode != "VERIFY_IDENTITY"}
	switch mode {
	case "DISABLED":
		return nil
	case "PREFERRED":
		cfg.AllowFallbackToPlaintext = true
	case "REQUIRED", "VERIFY_IDENTITY":
	case "VERIFY_CA":
		if authority == "" {
			return errors.New("ssl-mode=VERIFY_CA needs ssl-ca, the file with the authority's certificate")
		}
		settings.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state, settings.RootCAs) }
	default:
		return errors.New("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	if mode == "VERIFY_IDENTITY" {
		settings.ServerName = hostOf(cfg.Addr)
	}
	cfg.TLS = settings
	return loadCertificates(settings, authority, certificate, key)
}

func loadCertificates(settings *tls.Config, authority, certificate, key string) error {
	if authority != "" {
		text, err := os.ReadFile(authority)
		if err != nil {
			return fmt.Errorf("cannot read ssl-ca: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(text) {
			return fmt.Errorf("ssl-ca %s holds no certificate in PEM", authority)
		}
	}
	if certificate+key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return fmt.Errorf("cannot read ssl-cert and ssl-key, which are needed together: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// verifyChain checks who has signed the server's certificate, and not the name in it.
func verifyChain(state tls.ConnectionState, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := state.PeerCertificates[0].Verify(options)
	return err
}
