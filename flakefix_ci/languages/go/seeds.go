// Finds the -shuffle seed that best gives an order.
//
// Standard input holds the number of tests in the package, then the indexes of the wanted tests in the wanted order.
// A package's whole list is shuffled before -run filters it, so each of k tests' orders has a chance of 1 in k!.
// Where none of the seeds gives it, the longest matching end wins: the nearest predecessors matter most.
package main

import (
	"bufio"
	"fmt"
	"math/rand"
	"os"
)

const seeds = 60000

func main() {
	input := bufio.NewReader(os.Stdin)
	var total, index int
	var wanted []int
	fmt.Fscan(input, &total)
	chosen := make([]bool, total)
	for {
		if _, err := fmt.Fscan(input, &index); err != nil {
			break
		}
		wanted = append(wanted, index)
		chosen[index] = true
	}
	// Past eight tests no seed is likely to give the whole order, so two in their places will do.
	enough := len(wanted)
	if enough > 8 {
		enough = 2
	}
	best, bestSeed := -1, 0
	order := make([]int, total)
	for seed := 1; seed <= seeds && best < enough; seed++ {
		for i := range order {
			order[i] = i
		}
		rand.New(rand.NewSource(int64(seed))).Shuffle(total, func(i, j int) { order[i], order[j] = order[j], order[i] })
		matched := 0
		for i := total - 1; i >= 0 && matched < len(wanted); i-- {
			if order[i] == wanted[len(wanted)-1-matched] {
				matched++
			} else if chosen[order[i]] {
				break
			}
		}
		if matched > best {
			best, bestSeed = matched, seed
		}
	}
	fmt.Println(bestSeed)
}
