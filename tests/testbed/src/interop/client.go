// A TLS client with Go's defaults. For each line "address host root-file" it prints why the handshake failed, or nothing.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
)

func handshake(address, host, rootFile string) error {
	root, err := os.ReadFile(rootFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	connection, err := tls.Dial("tcp", address, &tls.Config{ServerName: host, RootCAs: roots})
	if err != nil {
		return err
	}
	// The server may have closed first, which says nothing about its certificate.
	_ = connection.Close()
	return nil
}

func main() {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := strings.SplitN(lines.Text(), " ", 3)
		if err := handshake(words[0], words[1], words[2]); err != nil {
			fmt.Printf("%q", err.Error())
		}
		fmt.Println()
	}
}
