// Stores the sum of "numbers" as "sum", and prints the code of an error that the library throws.

#include <cstdio>
#include <string>
#include <tstore/client.hpp>
#include <tstore/cuda.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const tstore::Client client = tstore::connect(argv[1]);
  const tstore::Object numbers = client.get("numbers");
  int sum = 0;
  for (const int number : numbers.tensor().as<int>()) sum += number;
  client.put("sum", tstore::TensorView{&sum, tstore::DType::i32, {}});

  // Either answer will do: the GPU code must link, and run where there is no driver.
  tstore::cuda::available();

  try {
    client.get("absent");
  } catch (const tstore::Error& error) {
    std::puts(std::string(to_string(error.code())).c_str());
  }
}
